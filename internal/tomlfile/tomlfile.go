// Package tomlfile reads TOML that people write. A mistake is reported with its
// line, its key and the fix.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"nightgrid/internal/spelling"
	"nightgrid/internal/textfile"
)

// Source is a file's text, for pointing at its mistakes.
type Source struct {
	Name  string
	Text  string
	Err   error          // the first mistake in a value
	lines map[string]int // by key, such as network.0.interface
}

// Texts is a list of strings, or just one.
type Texts []string

// UnmarshalText takes the one.
func (t *Texts) UnmarshalText(text []byte) error {
	*t = Texts{string(text)}
	return nil
}

// Decode fills a document, whose fields each have an example tag or are tables.
func Decode[Document any](name, text string, into *Document) (*Source, error) {
	s := &Source{Name: name, Text: text}
	return s, s.decode(into, reflect.TypeFor[Document]())
}

func (s *Source) decode(into any, document reflect.Type) error {
	text := textfile.Lines(s.Text)
	err := toml.NewDecoder(bytes.NewReader(s.findKeys(text))).DisallowUnknownFields().Decode(into)
	mistake, located := errors.AsType[*toml.DecodeError](err)
	if !located {
		if err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		return nil
	}
	line, column := mistake.Position()
	key := strings.ToLower(strings.Join(mistake.Key(), "."))
	examples := map[string]string{}
	collectExamples(document, "", examples)
	if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
		return fmt.Errorf("%s:%d: unknown key %s; %s", s.Name, line, key, suggest(key, examples))
	}
	if example, known := examples[key]; known && strings.Contains(err.Error(), "cannot ") {
		return fmt.Errorf("%s:%d: %s has the wrong kind of value; write it like %s", s.Name, line, key, example)
	}
	// The decoder would name its first byte, as Â.
	if wrong := strings.Split(text, "\n")[line-1]; strings.HasPrefix(wrong[min(column-1, len(wrong)):], "\u00a0") {
		return fmt.Errorf("%s:%d: there is a no-break space, as comes with text from a web page; type the line again", s.Name, line)
	}
	return fmt.Errorf(`%s:%d: %s; write each line like key = "value", with straight quotes, and each key once`,
		s.Name, line, strings.TrimPrefix(mistake.Error(), "toml: "))
}

// collectExamples shows how each key and table of a document is written.
func collectExamples(table reflect.Type, prefix string, examples map[string]string) {
	for field := range table.Fields() {
		name := field.Tag.Get("toml")
		switch example := field.Tag.Get("example"); {
		case example != "":
			examples[prefix+name] = name + " = " + strings.ReplaceAll(example, "'", `"`)
		case field.Type.Kind() == reflect.Slice:
			examples[prefix+name] = "[[" + prefix + name + "]]"
			collectExamples(field.Type.Elem(), prefix+name+".", examples)
		default:
			examples[prefix+name] = "[" + prefix + name + "]"
			collectExamples(field.Type, prefix+name+".", examples)
		}
	}
}

func splitKey(key string) (table, name string) {
	at := strings.LastIndex(key, ".")
	return key[:max(at, 0)], key[at+1:]
}

func suggest(key string, examples map[string]string) string {
	table, name := splitKey(key)
	var siblings, elsewhere []string
	for known := range examples {
		switch knownTable, knownName := splitKey(known); {
		case knownTable == table:
			siblings = append(siblings, knownName)
		case knownName == name && knownTable == "":
			elsewhere = append(elsewhere, "above the first [table]")
		case knownName == name:
			elsewhere = append(elsewhere, "under "+examples[knownTable])
		}
	}
	slices.Sort(siblings)
	slices.Sort(elsewhere)
	if len(elsewhere) > 0 {
		return "it belongs " + strings.Join(elsewhere, " or ")
	}
	if nearest, found := spelling.Nearest(name, siblings); found {
		return "did you mean " + nearest + "?"
	}
	return "the keys here are " + strings.Join(siblings, ", ")
}

// findKeys also gives the text with its tables' names in lower case: the decoder
// would let a [[Room]] replace each earlier [[room]].
func (s *Source) findKeys(written string) []byte {
	s.lines = map[string]int{}
	text := []byte(written)
	var parser unstable.Parser
	table, counts, line, counted := "", map[string]int{}, 1, uint32(0)
	for parser.Reset([]byte(written)); parser.NextExpression(); {
		var parts []string
		for key := parser.Expression().Key(); key.Next(); {
			parts = append(parts, strings.ToLower(string(key.Node().Data)))
			line += strings.Count(written[counted:key.Node().Raw.Offset], "\n")
			counted = key.Node().Raw.Offset
			if name := text[counted:][:key.Node().Raw.Length]; parser.Expression().Kind == unstable.ArrayTable && len(bytes.ToLower(name)) == len(name) {
				copy(name, bytes.ToLower(name))
			}
		}
		key := strings.Join(parts, ".")
		switch parser.Expression().Kind {
		case unstable.ArrayTable:
			counts[key]++
			key += "." + strconv.Itoa(counts[key]-1)
			table = key + "."
		case unstable.Table:
			table = key + "."
		default:
			key = table + key
		}
		s.lines[key] = line
	}
	return text
}

// Reject notes a mistake in the value of a key, or that a table lacks the key.
func (s *Source) Reject(key string, why error) {
	if s.Err != nil || why == nil {
		return
	}
	at, name := key, key[strings.LastIndex(key, ".")+1:]
	for s.lines[at] == 0 && at != "" {
		at, _ = splitKey(at)
	}
	s.Err = fmt.Errorf("%s:%d: %s: %w", s.Name, max(1, s.lines[at]), name, why)
}

// Set parses a value into its place, unless it was left out.
func Set[T any](s *Source, key, text string, parse func(string) (T, error), place *T) {
	if text = strings.TrimSpace(text); text != "" {
		value, err := parse(text)
		s.Reject(key, err)
		*place = value
	}
}

// SetEach is Set for a list.
func SetEach[T any](s *Source, key string, texts []string, parse func(string) (T, error), place *[]T) {
	for _, text := range texts {
		value, err := parse(strings.TrimSpace(text))
		s.Reject(key, err)
		*place = append(*place, value)
	}
}
