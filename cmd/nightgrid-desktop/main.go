// Command nightgrid-desktop restarts an unattended PC from its own Windows or
// Linux into the grid.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"nightgrid/internal/desktop"
	"nightgrid/internal/quantity"
)

const usage = "write it as `nightgrid-desktop install --head HOST[:PORT][,…] [--idle 5m]`, with run in place of install to try it, or as `nightgrid-desktop uninstall`"

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "nightgrid-desktop:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) (err error) {
	if len(args) == 1 && args[0] == "uninstall" {
		return desktop.Uninstall(ctx)
	}
	s := &desktop.Service{System: desktop.Local{}, Log: slog.Default()}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&s.Head, "head", "", "")
	idle := flags.String("idle", "5m", "")
	if len(args) == 0 || args[0] != "run" && args[0] != "install" || flags.Parse(args[1:]) != nil || flags.NArg() > 0 ||
		!regexp.MustCompile(`^[\w.-]+(:\d+)?(,[\w.-]+(:\d+)?)*$`).MatchString(s.Head) {
		return errors.New(usage)
	}
	if s.Idle, err = quantity.ParseDuration(*idle); err != nil {
		return fmt.Errorf("--idle: %w", err)
	}
	heads := strings.Split(s.Head, ",")
	for i, head := range heads {
		if !strings.Contains(head, ":") {
			heads[i] += ":7170"
		}
	}
	s.Head = strings.Join(heads, ",")
	if args[0] == "run" {
		return desktop.Serve(s)
	}
	self, _ := os.Executable() // the read then fails
	program, err := os.ReadFile(self)
	if err == nil {
		err = desktop.Install(ctx, program, []string{"run", "--head", s.Head, "--idle", s.Idle.String()})
	}
	if err != nil {
		return fmt.Errorf("install the service: %w; run it as an administrator", err)
	}
	return nil
}
