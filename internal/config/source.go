package config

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

	"nightgrid/internal/quantity"
	"nightgrid/internal/spelling"
	"nightgrid/internal/textfile"
)

const maxFileSize = quantity.MiB

// source is a config file's text, for pointing at its mistakes.
type source struct {
	name  string
	text  []byte
	lines map[string]int // by key, such as network.0.interface
	err   error          // the first mistake
}

func readSource(name string) (*source, error) {
	text, err := textfile.Read(name, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return &source{name: name, text: []byte(text)}, nil
}

func (s *source) decode(into *document) error {
	err := toml.NewDecoder(bytes.NewReader(s.text)).DisallowUnknownFields().Decode(into)
	mistake, located := errors.AsType[*toml.DecodeError](err)
	if !located {
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		s.findKeys()
		return nil
	}
	line, _ := mistake.Position()
	key := strings.ToLower(strings.Join(mistake.Key(), "."))
	examples := map[string]string{}
	collectExamples(reflect.TypeFor[document](), "", examples)
	if _, unknown := errors.AsType[*toml.StrictMissingError](err); unknown {
		return fmt.Errorf("%s:%d: unknown key %s; %s", s.name, line, key, suggest(key, examples))
	}
	if example, known := examples[key]; known && strings.Contains(err.Error(), "cannot ") {
		return fmt.Errorf("%s:%d: %s has the wrong kind of value; write it like %s", s.name, line, key, example)
	}
	return fmt.Errorf(`%s:%d: %s; write each line like key = "value", with straight quotes, and each key once`,
		s.name, line, strings.TrimPrefix(mistake.Error(), "toml: "))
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

func (s *source) findKeys() {
	s.lines = map[string]int{}
	var parser unstable.Parser
	table, counts, line, counted := "", map[string]int{}, 1, uint32(0)
	for parser.Reset(s.text); parser.NextExpression(); {
		var parts []string
		for key := parser.Expression().Key(); key.Next(); {
			parts = append(parts, strings.ToLower(string(key.Node().Data)))
			line += bytes.Count(s.text[counted:key.Node().Raw.Offset], []byte("\n"))
			counted = key.Node().Raw.Offset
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
}

// reject notes a mistake in the value of a key, or that a table lacks the key.
func (s *source) reject(key string, why error) {
	if s.err != nil || why == nil {
		return
	}
	at, name := key, key[strings.LastIndex(key, ".")+1:]
	for s.lines[at] == 0 && at != "" {
		at, _ = splitKey(at)
	}
	s.err = fmt.Errorf("%s:%d: %s: %w", s.name, max(1, s.lines[at]), name, why)
}

// set parses a value into its place, unless it was left out.
func set[T any](s *source, key, text string, parse func(string) (T, error), place *T) {
	if text = strings.TrimSpace(text); text != "" {
		value, err := parse(text)
		s.reject(key, err)
		*place = value
	}
}

func setEach[T any](s *source, key string, texts []string, parse func(string) (T, error), place *[]T) {
	for _, text := range texts {
		value, err := parse(strings.TrimSpace(text))
		s.reject(key, err)
		*place = append(*place, value)
	}
}
