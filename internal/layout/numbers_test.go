package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"testing"
)

// The library silently drops both fields that share a number.
func TestFieldNumbersAreUnique(t *testing.T) {
	numbered := regexp.MustCompile(`cbor:"(\d+),`)
	for _, name := range goTool(t, "list", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}`, "nightgrid/...") {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			fields, isList := node.(*ast.FieldList)
			if !isList {
				continue
			}
			taken := map[string]bool{}
			for _, field := range fields.List {
				if field.Tag == nil {
					continue
				}
				if match := numbered.FindStringSubmatch(field.Tag.Value); match != nil {
					if taken[match[1]] {
						t.Errorf("%s: %v has the number %s, as an earlier field does", name, field.Names, match[1])
					}
					taken[match[1]] = true
				}
			}
		}
	}
}
