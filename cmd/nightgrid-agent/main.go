// Command nightgrid-agent is /init on a machine that a head has booted.
package main

import (
	"fmt"
	"os"

	"nightgrid/nodeagent"
)

func main() {
	run := nodeagent.Part(os.Args[0])
	if run == nil && os.Getpid() == 1 {
		run = nodeagent.RunPID1
	}
	if run == nil {
		fmt.Fprintln(os.Stderr, "nightgrid-agent runs on machines that a head boots; on this one, use `nightgrid agent --join TOKEN`")
		os.Exit(2)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "nightgrid-agent:", err)
		os.Exit(1)
	}
}
