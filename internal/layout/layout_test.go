// Package layout holds the tests of the repository's own rules.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func goTool(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %q: %v", args, err)
	}
	return strings.Fields(string(output))
}

func TestImports(t *testing.T) {
	const pure = `^(os|net|net/http|syscall|sync|context|math/rand.*|crypto/rand|golang.org/x/sys/.*)$`
	for _, rule := range []struct{ from, list, forbidden string }{
		{"scheduler", "Imports", pure},
		{"internal/room", "Imports", pure},
		{"bootserver", "Deps", `^nightgrid/(scheduler|nodeagent|internal/(job|head|journal))`},
		{"cmd/nightgrid-agent", "Deps", `^nightgrid/(scheduler|bootserver|images|internal/(head|journal|api|files/export))|cobra|grpc|^net/http$`},
		{"images", "Deps", `^nightgrid/(scheduler|bootserver|nodeagent|internal/head)`},
		{"internal/cli", "Deps", `^nightgrid/(bootserver|nodeagent|internal/(head|journal))`},
	} {
		for _, name := range goTool(t, "list", "-f", `{{join .`+rule.list+` " "}}`, "nightgrid/"+rule.from) {
			if regexp.MustCompile(rule.forbidden).MatchString(name) {
				t.Errorf("%s must not depend on %s", rule.from, name)
			}
		}
	}
}

func TestCoresOwnNoClockOrGoroutine(t *testing.T) {
	clock := regexp.MustCompile(`^(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker)$`)
	for _, core := range []string{"scheduler", "internal/room"} {
		for _, name := range goTool(t, "list", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}`, "nightgrid/"+core) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.GoStmt:
					t.Errorf("%s starts a goroutine", name)
				case *ast.SelectorExpr:
					if pkg, ok := node.X.(*ast.Ident); ok && pkg.Name == "time" && clock.MatchString(node.Sel.Name) {
						t.Errorf("%s calls time.%s", name, node.Sel.Name)
					}
				}
			}
		}
	}
}

// Every byte is downloaded at every boot, and stays in the node's RAM.
func TestAgentSize(t *testing.T) {
	const limit = 9_300_000
	program := filepath.Join(t.TempDir(), "agent")
	goTool(t, "build", "-trimpath", "-ldflags=-s -w", "-o", program, "nightgrid/cmd/nightgrid-agent")
	info, err := os.Stat(program)
	if err != nil {
		t.Fatal(err)
	}
	if info.Size() > limit {
		t.Errorf("the agent has %d bytes, want at most %d", info.Size(), limit)
	}
}
