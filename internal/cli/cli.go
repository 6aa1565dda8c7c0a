// Package cli is the commands that talk to a running head. Results go to
// standard output; progress and errors go to standard error.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/spelling"
)

const defaultState = "/var/lib/nightgrid"

// Exit ends the program with a status, and nothing more to say.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

const exitUsage = 2

// Root is the program with these commands and the given ones.
func Root(more ...*cobra.Command) *cobra.Command {
	root := Group("nightgrid", "Turn a classroom's PCs into a batch cluster",
		runCommand(), shellCommand(), submitCommand(), jobsCommand(), jobCommand(), logsCommand(), waitCommand(), cancelCommand(), retryCommand(),
		whyCommand(), usageCommand(), simulateCommand(),
		holdCommand("hold ID...", "Keep jobs' waiting tasks from starting", true), holdCommand("release ID...", "Let held jobs start", false),
		nodesCommand(), nodeCommand(), roomsCommand(), roomCommand(), imageCommand(), doctorCommand(),
		loginCommand(), logoutCommand(), tokenCommand(), dashboardCommand())
	root.AddCommand(more...)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().String("state", "", "the head's state `directory` (default $NIGHTGRID_STATE, or "+defaultState+")")
	root.SetFlagErrorFunc(explainFlag)
	teachCompletion(root)
	return root
}

// Execute runs the program and returns its exit status.
func Execute(ctx context.Context, root *cobra.Command) int {
	err := root.ExecuteContext(ctx)
	if status, silent := errors.AsType[Exit](err); silent || err == nil {
		return int(status)
	}
	Say(root, "%v", err)
	if _, misused := errors.AsType[*usageError](err); misused {
		return exitUsage
	}
	return 1
}

// Say tells the user something that is not a result.
func Say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.ErrOrStderr(), "nightgrid: "+format+"\n", args...)
}

type usageError struct{ error }

func misuse(cmd *cobra.Command, problem, typed string, known []string) error {
	if nearest, found := spelling.Nearest(typed, known); found {
		return &usageError{fmt.Errorf("%s; did you mean %s?", problem, nearest)}
	}
	return &usageError{fmt.Errorf("%s; see `%s --help`", problem, cmd.CommandPath())}
}

func explainFlag(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && invalid.GetFlag().Value.Type() == "int" {
		return &usageError{fmt.Errorf("--%s: %.40q is not a whole number", invalid.GetFlag().Name, invalid.GetValue())}
	} else if ok {
		return &usageError{fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())}
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return misuse(cmd, err.Error(), "", nil)
	}
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, "--"+flag.Name) })
	typed := "--" + unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		typed = "-" + short
	}
	return misuse(cmd, fmt.Sprintf("%s has no option %.40s", cmd.Name(), typed), typed, known)
}

// Group is a command that only holds others.
func Group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: summary, Args: cobra.ArbitraryArgs, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		var known []string
		for _, sub := range cmd.Commands() {
			known = append(known, sub.Name())
		}
		return misuse(cmd, fmt.Sprintf("%s has no command %.40q", cmd.Name(), args[0]), args[0], known)
	}}
	// So that a misspelt command is blamed, and not the options after it.
	group.Flags().SetInterspersed(false)
	group.AddCommand(commands...)
	return group
}

// Command takes the arguments that use shows: none, ONE, [MAYBE] one, or MANY... of them.
func Command(use, summary string, run func(*cobra.Command, []string) error) *cobra.Command {
	most := len(strings.Fields(use)) - 1
	return &cobra.Command{Use: use, Short: summary, RunE: run, Args: func(cmd *cobra.Command, args []string) error {
		if len(args) < most-strings.Count(use, "[") || len(args) > most && !strings.HasSuffix(use, "...") {
			return &usageError{fmt.Errorf("write it as `%s %s`", cmd.Parent().CommandPath(), use)}
		}
		return nil
	}}
}

// parsed is an option with a parser of its own.
type parsed[T any] struct {
	place *T
	parse func(string) (T, error)
}

func (p parsed[T]) Set(text string) (err error) {
	*p.place, err = p.parse(text)
	return err
}

func (parsed[T]) String() string { return "" }
func (parsed[T]) Type() string   { return "value" }

// Option adds an option that parse reads.
func Option[T any](cmd *cobra.Command, place *T, parse func(string) (T, error), name, usage string) {
	cmd.Flags().Var(parsed[T]{place, parse}, name, usage)
}

// State is the head's state directory.
func State(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("state").Value.String(), os.Getenv("NIGHTGRID_STATE"), defaultState)
}

func connect(cmd *cobra.Command) *api.Client {
	client := api.NewClient(State(cmd))
	if remote := remoteLogin(cmd); remote != nil {
		client = api.NewRemoteClient(remote.Token)
	}
	client.Away = func() { Say(cmd, "the head has gone away; waiting for it") }
	client.Notice = func(text string) { Say(cmd, "%s", text) }
	return client
}

// listing is a command that shows a value, or with --json prints it.
func listing[T any](use, summary string, fetch func(*cobra.Command, []string) (T, error), show func(*cobra.Command, T) error) *cobra.Command {
	var asJSON bool
	cmd := Command(use, summary, func(cmd *cobra.Command, args []string) error {
		value, err := fetch(cmd, args)
		switch {
		case err != nil:
			return err
		case asJSON:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(value)
		}
		return show(cmd, value)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON value")
	return cmd
}

// forEach goes on after a failure, since each argument stands by itself.
func forEach(cmd *cobra.Command, args []string, do func(string) error) error {
	var status error
	for _, arg := range args {
		err := do(arg)
		if _, told := errors.AsType[Exit](err); err != nil && !told {
			Say(cmd, "%v", err)
			if _, refused := errors.AsType[*api.Error](err); !refused {
				return Exit(1)
			}
			err = Exit(1)
		}
		status = cmp.Or(status, err)
	}
	return status
}

// forEachJob takes lists too, as in 3,4,5. It acts on none if one is misspelt.
func forEachJob(cmd *cobra.Command, args []string, do func(job.Ref) error) error {
	ids := strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
	if len(ids) == 0 {
		ids = args
	}
	for _, id := range ids {
		if _, err := job.ParseRef(id); err != nil {
			return &usageError{err}
		}
	}
	return forEach(cmd, ids, func(id string) error {
		ref, _ := job.ParseRef(id)
		return do(ref)
	})
}
