//go:build manual

package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"
)

// main writes manual pages and shell completions beneath a share directory. It is
// a program apart, so that no command pays for Markdown as it starts.
func main() {
	within := func(dir string) string {
		dir = filepath.Join(os.Args[1], dir)
		_ = os.MkdirAll(dir, 0o755) // or else writing fails
		return dir + "/"
	}
	root := commands()
	root.DisableAutoGenTag = true
	if err := errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Nightgrid"}, within("man/man1")),
		root.GenBashCompletionFileV2(within("bash-completion/completions")+"nightgrid", true),
		root.GenZshCompletionFile(within("zsh/site-functions")+"_nightgrid"),
		root.GenFishCompletionFile(within("fish/vendor_completions.d")+"nightgrid.fish", true),
	); err != nil {
		log.Fatal(err)
	}
}
