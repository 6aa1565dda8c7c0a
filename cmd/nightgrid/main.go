//go:build !manual

package main

import (
	"context"
	"fmt"
	"os"

	"nightgrid/internal/cli"
	"nightgrid/internal/files/export"
	"nightgrid/internal/slurm"
	"nightgrid/nodeagent"
)

func main() {
	if status, found := slurm.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr); found {
		os.Exit(status)
	}
	part := nodeagent.Part(os.Args[0])
	if os.Args[0] == export.HelperName {
		part = export.RunHelper
	}
	if part == nil {
		os.Exit(cli.Execute(context.Background(), commands()))
	}
	if err := part(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
}
