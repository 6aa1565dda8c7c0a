package slurm

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"nightgrid/internal/spelling"
)

const maxWidth = 10_000

// field is something that a listing can show of a row.
type field[Row any] struct {
	// letter is for a format with %, and names, between commas, are for a list of fields.
	letter, names, title string
	value                func(Row) string
}

func fixed[Row any](value string) func(Row) string { return func(Row) string { return value } }

// column is a field in a layout. With no width, a value takes what it needs.
type column[Row any] struct {
	field[Row]
	width  int
	right  bool
	suffix string
}

type layout[Row any] []column[Row]

// sized reads a width such as .10, and gives the text after it.
func (c *column[Row]) sized(text string) (rest string) {
	text, c.right = strings.CutPrefix(text, ".")
	rest = strings.TrimLeft(text, "-0123456789")
	width, _ := strconv.Atoi(text[:len(text)-len(rest)])
	c.width = max(0, min(width, maxWidth))
	return rest
}

// parseFormat reads "%.18i %t".
func parseFormat[Row any](fields []field[Row], format string) (l layout[Row], err error) {
	if format == "%all" {
		for _, f := range fields {
			l = append(l, column[Row]{field: f, suffix: "|"})
		}
		l[len(l)-1].suffix = ""
		return l, nil
	}
	parts := strings.Split(format, "%")
	l = layout[Row]{{field: field[Row]{value: fixed[Row]("")}, suffix: parts[0]}}
	for _, part := range parts[1:] {
		var c column[Row]
		rest := c.sized(strings.TrimPrefix(part, "#"))
		at := slices.IndexFunc(fields, func(f field[Row]) bool { return f.letter != "" && strings.HasPrefix(rest, f.letter) })
		if at < 0 {
			return nil, fmt.Errorf("Invalid format specification: %%%.20s; `--format=%%all` shows what there is", part) //nolint:staticcheck // Slurm's words
		}
		c.field, c.suffix = fields[at], rest[1:]
		l = append(l, c)
	}
	return l, nil
}

// parseFields reads "JobID:12,State:.8|".
func parseFields[Row any](fields []field[Row], list string) (l layout[Row], err error) {
	const usualWidth = 20
	for item := range strings.SplitSeq(list, ",") {
		name, size, given := strings.Cut(item, ":")
		c := column[Row]{width: usualWidth}
		if c.field, err = findField(fields, name); err != nil {
			return nil, err
		} else if given {
			c.suffix = c.sized(size)
		}
		l = append(l, c)
	}
	return l, nil
}

// findField ignores case, and takes the first field whose name starts so if none has just that name.
func findField[Row any](fields []field[Row], name string) (found field[Row], err error) {
	var known []string
	name = strings.ToLower(strings.TrimSpace(name))
	for _, f := range fields {
		for _, own := range items(strings.ToLower(f.names)) {
			if known = append(known, own); own == name {
				return f, nil
			} else if found.value == nil && name != "" && strings.HasPrefix(own, name) {
				found = f
			}
		}
	}
	if found.value != nil {
		return found, nil
	} else if nearest, near := spelling.Nearest(name, known); near {
		known = []string{nearest}
	}
	return found, fmt.Errorf("Invalid field requested: %.40q; try %s", name, strings.Join(known, ", ")) //nolint:staticcheck // Slurm's words
}

func (c column[Row]) write(out *bufio.Writer, cell string) {
	const spaces = "                                "
	room := 0
	if c.width > 0 {
		if room = c.width - utf8.RuneCountInString(cell); room < 0 {
			cell = string([]rune(cell)[:c.width])
		}
	}
	if !c.right {
		_, _ = out.WriteString(cell) // Flush has the error
	}
	for ; room > 0; room -= len(spaces) {
		_, _ = out.WriteString(spaces[:min(room, len(spaces))])
	}
	if c.right {
		_, _ = out.WriteString(cell)
	}
	_, _ = out.WriteString(c.suffix)
}

func (l layout[Row]) print(w io.Writer, header bool, rows []Row) error {
	out := bufio.NewWriterSize(w, 64<<10)
	if header {
		for _, c := range l {
			c.write(out, c.title)
		}
		_ = out.WriteByte('\n')
	}
	for _, row := range rows {
		for i := range l {
			l[i].write(out, l[i].value(row))
		}
		_ = out.WriteByte('\n')
	}
	return out.Flush()
}

// printRuled underlines the header.
func (l layout[Row]) printRuled(w io.Writer, rows []Row) error {
	rule := slices.Clone(l)
	for i := range rule {
		rule[i].title = strings.Repeat("-", rule[i].width)
	}
	return cmp.Or(l.print(w, true, nil), rule.print(w, true, nil), l.print(w, false, rows))
}

// chooseLayout takes --Format before --format.
func chooseLayout[Row any](fields []field[Row], list, format string) (layout[Row], error) {
	if list != "" {
		return parseFields(fields, list)
	}
	return parseFormat(fields, format)
}

// sortBy reads an order such as "P,-t". Numbers and times of one form sort by their length first.
func sortBy[Row any](fields []field[Row], order string) (compare func(a, b Row) int, used layout[Row], err error) {
	for _, key := range items(order) {
		l, err := parseFormat(fields, "%"+strings.TrimLeft(key, "+-#"))
		if err != nil {
			return nil, nil, fmt.Errorf("--sort: %w", err)
		}
		l[1].right = key[0] == '-'
		used = append(used, l[1])
	}
	return func(a, b Row) int {
		for _, c := range used {
			if by := compareCells(c.value(a), c.value(b)); by != 0 && c.right {
				return -by
			} else if by != 0 {
				return by
			}
		}
		return 0
	}, used, nil
}

func compareCells(a, b string) int {
	if a != "" && b != "" && a[0] <= '9' && b[0] <= '9' {
		a, _, _ = strings.Cut(a, "_")
		b, _, _ = strings.Cut(b, "_")
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	}
	return cmp.Compare(a, b)
}

func orNull(text string) string { return cmp.Or(text, "(null)") }

func number[T ~int | ~int64 | ~uint32 | ~uint64](n T) string { return strconv.FormatInt(int64(n), 10) }
