package slurm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"nightgrid/internal/cli"
	"nightgrid/internal/spelling"
)

// option is one row of a program's table.
type option struct {
	// spec is like "J,job-name=NAME", "hold" or "nice[=N]". A short one alone is "l=LIST".
	spec string
	help string // without it, --help leaves the option out
	set  func(value string) error
}

// form is what an option's spec says.
type form struct {
	short, long     string
	takes, optional bool
}

func (o option) form() (f form) {
	names, _, takes := strings.Cut(o.spec, "=")
	names, f.optional = strings.CutSuffix(names, "[")
	f.takes = takes && !f.optional
	if f.long = names; len(names) == 1 || names[1] == ',' {
		f.short, f.long = names[:1], names[min(2, len(names)):]
	}
	return f
}

func (f form) String() string {
	if f.long == "" {
		return "-" + f.short
	}
	return "--" + f.long
}

// syntaxError is an option that the table lacks, or one without its value.
type syntaxError struct{ error }

func syntax(format string, args ...any) error { return &syntaxError{fmt.Errorf(format, args...)} }

// ordering says what an operand means for the words after it.
type ordering bool

const (
	stopAtOperand ordering = false // they belong to the script or the command
	anyOrder      ordering = true
)

// getopt reads options as GNU's getopt_long does, with unique prefixes and bundles, which pflag lacks.
func getopt(table []option, args []string, order ordering) (operands []string, err error) {
	for len(args) > 0 && err == nil {
		word, rest := args[0], args[1:]
		switch {
		case word == "--":
			return append(operands, rest...), nil
		case strings.HasPrefix(word, "--"):
			args, err = longOption(table, word[2:], rest)
		case strings.HasPrefix(word, "-") && word != "-":
			args, err = shortOptions(table, word[1:], rest)
		case order == stopAtOperand:
			return args, nil
		default:
			operands, args = append(operands, word), rest
		}
	}
	return operands, err
}

func longOption(table []option, word string, rest []string) ([]string, error) {
	name, value, given := strings.Cut(word, "=")
	o, err := lookUp(table, name)
	if err != nil {
		return nil, err
	}
	switch f := o.form(); {
	case given && !f.takes && !f.optional:
		return nil, syntax("option '%v' doesn't allow an argument", f)
	case !given && f.takes && len(rest) == 0:
		return nil, syntax("option '%v' requires an argument", f)
	case !given && f.takes:
		value, rest = rest[0], rest[1:]
	}
	return rest, o.apply(value)
}

func lookUp(table []option, name string) (match option, err error) {
	var known, matching []string
	for _, o := range table {
		long := o.form().long
		if long == "" {
			continue
		} else if long == name {
			return o, nil
		} else if known = append(known, long); name != "" && strings.HasPrefix(long, name) && !slices.Contains(matching, long) {
			if matching = append(matching, long); len(matching) == 1 {
				match = o
			}
		}
	}
	if len(matching) > 1 {
		return match, syntax("option '--%s' is ambiguous; possibilities: '--%s'", name, strings.Join(matching, "' '--"))
	} else if len(matching) == 1 {
		return match, nil
	} else if nearest, found := spelling.Nearest(name, known); found {
		return match, syntax("unrecognized option '--%.40s'; did you mean --%s?", name, nearest) //nolint:misspell // getopt's words
	}
	return match, syntax("unrecognized option '--%.40s'", name) //nolint:misspell // getopt's words
}

func shortOptions(table []option, letters string, rest []string) ([]string, error) {
	for letters != "" {
		at := slices.IndexFunc(table, func(o option) bool { return o.form().short == letters[:1] })
		if at < 0 {
			return nil, syntax("invalid option -- '%.1s'", letters)
		}
		f, value := table[at].form(), ""
		switch letters = letters[1:]; {
		case f.takes && letters == "" && len(rest) == 0:
			return nil, syntax("option requires an argument -- '%s'", f.short)
		case f.takes && letters == "":
			value, rest = rest[0], rest[1:]
		case f.takes || f.optional:
			value, letters = letters, ""
		}
		if err := table[at].apply(value); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (o option) apply(value string) error {
	err := o.set(value)
	if _, refused := errors.AsType[*refusal](err); refused {
		return fmt.Errorf("%v is not supported: %w", o.form(), err)
	} else if err != nil {
		return fmt.Errorf("Invalid %v specification: %w", o.form(), err) //nolint:staticcheck // Slurm's words
	}
	return nil
}

// parse reads the command line. Earlier rows of the table hide later ones. It has told the user of any error,
// which then makes the program leave with the given status.
func (c *call) parse(table []option, usage string, order ordering, status cli.Exit) (operands []string, err error) {
	var help, showVersion bool
	table = append(slices.Clip(table), option{"h,help", "", on(&help)}, option{"usage", "", on(&help)}, option{"V,version", "", on(&showVersion)})
	switch operands, err = getopt(table, c.args, order); {
	case err != nil:
		return nil, c.misused(err, status)
	case help:
		return nil, c.help(table, usage)
	case showVersion:
		fmt.Fprintln(c.stdout, version)
		return nil, cli.Exit(0)
	}
	return operands, nil
}

func (c *call) misused(err error, status cli.Exit) error {
	if _, unknown := errors.AsType[*syntaxError](err); unknown {
		c.say("%v\nTry \"%s --help\" for more information", err, c.name)
	} else {
		c.say("error: %v", err)
	}
	return status
}

func (c *call) help(table []option, usage string) error {
	fmt.Fprintf(c.stdout, "Usage: %s [OPTIONS] %s\n\nThis is Nightgrid's %[1]s.\n\n", c.name, usage)
	columns, shown := tabwriter.NewWriter(c.stdout, 0, 0, 2, ' ', 0), map[string]bool{}
	for _, o := range table {
		f, names := o.form(), "    --"+o.spec
		if f.long == "" {
			names = "-" + strings.Replace(o.spec, "=", " ", 1)
		} else if f.short != "" {
			names = "-" + strings.Replace(o.spec, ",", ", --", 1)
		}
		if o.help != "" && !shown[f.String()] {
			fmt.Fprintf(columns, "  %s\t%s\n", names, o.help)
		}
		shown[f.String()] = true
	}
	return errors.Join(columns.Flush(), cli.Exit(0))
}

func on(place *bool) func(string) error { return becomes(place, true) }

func becomes[T any](place *T, value T) func(string) error {
	return func(string) error {
		*place = value
		return nil
	}
}

func text[T ~string](place *T) func(string) error {
	return parsed(place, func(value string) (T, error) { return T(value), nil })
}

func parsed[T any](place *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*place, err = parse(value)
		return err
	}
}

// list collects the items of every use of an option.
func list(place *[]string) func(string) error {
	return func(value string) error {
		*place = append(*place, items(value)...)
		return nil
	}
}

func items(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

// silent options ask for what happens anyway.
func silent(specs ...string) []option { return rows(specs, func(string) error { return nil }) }

// refusal is an option whose neglect would give a wrong result.
type refusal struct{ error }

func refused(why string, specs ...string) []option {
	return rows(specs, func(string) error { return &refusal{errors.New(why)} })
}

func rows(specs []string, set func(string) error) (table []option) {
	for _, spec := range specs {
		table = append(table, option{spec: spec, set: set})
	}
	return table
}
