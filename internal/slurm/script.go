package slurm

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"nightgrid/internal/api"
	"nightgrid/internal/textfile"
)

// readScript reads a file, or with no name standard input, and gives it Unix's line ends.
func (c *call) readScript(name string) (script string, err error) {
	if name == "" {
		script, err = textfile.From(c.cmd.InOrStdin(), "the script", api.MaxScript)
	} else if script, err = textfile.Read(name, api.MaxScript); errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("Unable to open file %s", name) //nolint:staticcheck // Slurm's words
	}
	switch {
	case err != nil:
		return "", err
	case strings.TrimSpace(script) == "":
		return "", errors.New("Batch script is empty!") //nolint:staticcheck,revive // Slurm's words
	case strings.ContainsRune(script, 0):
		return "", errors.New("the script holds a NUL byte, so it is no text; to run a program, use sbatch --wrap")
	case !strings.Contains(script, "\n"):
		return textfile.Lines(script), nil
	}
	// A carriage return in mid-line is the script's own.
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n").Replace(script), nil
}

// directives gives the words of each line that starts with the prefix, up to the script's first command.
func directives(script, prefix string) (words []string, err error) {
	number := 0
	for line := range strings.Lines(script) {
		number++
		if trimmed := strings.TrimSpace(line); trimmed != "" && trimmed[0] != '#' {
			break
		}
		rest, found := strings.CutPrefix(line, prefix)
		if !found || rest == strings.TrimLeftFunc(rest, unicode.IsSpace) && !strings.HasPrefix(rest, "-") {
			continue
		}
		more, closed := split(strings.TrimSuffix(rest, "\n"))
		if !closed {
			return nil, fmt.Errorf("line %d of the script has a quote that is not closed", number)
		}
		words = append(words, more...)
	}
	return words, nil
}

// split knows quotes, backslashes and comments, but no variables.
func split(line string) (words []string, closed bool) {
	var word strings.Builder
	var quote rune
	begun, escaped := false, false
	finish := func() {
		if begun {
			words, begun = append(words, word.String()), false
			word.Reset()
		}
	}
	for bytes := range strings.SplitSeq(line, "") {
		switch r := []rune(bytes)[0]; {
		case escaped:
			word.WriteString(bytes)
			escaped = false
		case r == '\\':
			begun, escaped = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word.WriteString(bytes)
		case r == '"' || r == '\'':
			begun, quote = true, r
		case r == '#':
			finish()
			return words, true
		case unicode.IsSpace(r):
			finish()
		default:
			word.WriteString(bytes)
			begun = true
		}
	}
	finish()
	return words, quote == 0
}

// obey applies a script's directives.
func obey(table []option, script, prefix string) error {
	words, err := directives(script, prefix)
	if err == nil {
		words, err = getopt(table, words, anyOrder)
	}
	if err == nil && len(words) > 0 {
		return fmt.Errorf("%.40q in a %s line is no option; start options with a plain -, and a comment with #", words[0], prefix)
	}
	return err
}
