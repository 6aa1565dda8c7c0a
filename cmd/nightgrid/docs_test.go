package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func manualPages(t *testing.T) map[string]string {
	t.Helper()
	names, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, name := range append(names, "../../README.md", "../../CHANGELOG.md") {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

func TestTheManualsCommandsAndOptionsExist(t *testing.T) {
	line := regexp.MustCompile("(?m)(?:^|`|sudo |\\$ |\\$\\()nightgrid ([^`#|;<>)\n]+)")
	word := regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	found := 0
	for name, text := range manualPages(t) {
		for _, match := range line.FindAllStringSubmatch(text, -1) {
			found++
			cmd, args, err := commands().Find(word.FindAllString(match[1], -1))
			if err == nil {
				err = cmd.ParseFlags(args)
			}
			if err != nil || cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
				t.Errorf("%s: `nightgrid %s` is not understood: %v", name, match[1], err)
			}
		}
	}
	if found < 50 {
		t.Errorf("only %d commands were found", found)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	anchors := map[string]bool{}
	for name, text := range pages {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
			plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			anchors[name+"#"+strings.ReplaceAll(plain, " ", "-")] = true
		}
	}
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !anchors[target+link[2]] {
				t.Errorf("%s: %s%s leads nowhere", name, link[1], link[2])
			}
		}
	}
}
