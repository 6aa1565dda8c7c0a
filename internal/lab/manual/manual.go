// Package manual takes the examples out of the manual's pages, so that tests run
// what readers see and not a copy of it.
package manual

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Page is the Markdown of one.
type Page string

// Read loads a page.
func Read(name string) (Page, error) {
	text, err := os.ReadFile(name)
	return Page(text), err
}

// Blocks gives the fenced blocks that are in one of the languages.
func (p Page) Blocks(languages ...string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$").FindAllStringSubmatch(string(p), -1) {
		if slices.Contains(languages, match[1]) {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

// Commands gives the lines of a shell's blocks without their comments, and then those after a prompt in transcripts.
func (p Page) Commands() (commands []string) {
	comment := regexp.MustCompile(`(?m)(^|\s)#.*|^rem .*`)
	for _, block := range p.Blocks("sh", "bash", "shell", "bat") {
		for line := range strings.Lines(comment.ReplaceAllString(strings.ReplaceAll(block, "\\\n", ""), "")) {
			if line = strings.TrimSpace(line); line != "" {
				commands = append(commands, line)
			}
		}
	}
	for line := range strings.Lines(strings.Join(p.Blocks("", "console"), "")) {
		if typed, found := strings.CutPrefix(line, "$ "); found {
			commands = append(commands, strings.TrimSpace(typed))
		}
	}
	return commands
}

// Command gives the first that starts so.
func (p Page) Command(start string) (string, error) {
	for _, command := range p.Commands() {
		if strings.HasPrefix(command, start) {
			return command, nil
		}
	}
	return "", fmt.Errorf("no command of the page starts with %q; change the test with the manual", start)
}
