// Command faulty is the real head and the real agent, with faults that nothing
// can cause from outside. As a head, its clock is off by the duration in the
// file "skew" beside its config. As an agent, it obeys a word sent to UDP port 9999.
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"nightgrid/images"
	"nightgrid/internal/config"
	"nightgrid/internal/files/export"
	"nightgrid/internal/head"
	"nightgrid/internal/journal"
	"nightgrid/nodeagent"
)

func main() {
	run := nodeagent.Part(os.Args[0])
	switch {
	case run != nil:
	case os.Args[0] == export.HelperName:
		run = export.RunHelper
	case os.Getpid() == 1:
		go misbehave()
		run = nodeagent.RunPID1
	default:
		run = func() error { return serve(os.Args[2:]) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func misbehave() {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: 9999})
	for word := make([]byte, 16); err == nil; {
		var size int
		switch size, err = conn.Read(word); string(word[:size]) {
		case "freeze":
			err = syscall.Kill(-1, syscall.SIGSTOP)
		case "panic":
			err = os.WriteFile("/proc/sysrq-trigger", []byte("c"), 0)
		}
		fmt.Printf("faulty: %s %v\n", word[:size], err)
	}
}

type skewedClock string

func (c skewedClock) skew() time.Duration {
	text, _ := os.ReadFile(string(c))
	skew, _ := time.ParseDuration(string(text))
	return skew
}

func (c skewedClock) Now() time.Time     { return time.Now().Round(0).Add(c.skew()) }
func (c skewedClock) Synchronised() bool { return false }

// serve takes some of the real command's options.
func serve(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var join head.Joining
	options := flag.NewFlagSet("serve", flag.ContinueOnError)
	file, listen := options.String("config", "", ""), options.String("listen", "127.0.0.1:7170", "")
	options.StringVar(&join.Token, "join", "", "")
	options.StringVar(&join.Name, "name", "", "")
	options.BoolFunc("witness", "", func(string) error { join.Role = journal.Witness; return nil })
	if err := options.Parse(args); err != nil {
		return err
	}
	dir := filepath.Dir(*file)
	self, _ := os.Executable()
	_ = os.Symlink(self, filepath.Join(dir, "nightgrid-agent"))
	clock := skewedClock(filepath.Join(dir, "skew"))
	return head.Run(ctx, head.Options{
		State: os.Getenv("NIGHTGRID_STATE"), Join: join, Clock: clock, JobClock: clock.Now, Cache: images.DefaultCache(), Agents: dir, Log: os.Stderr,
		Config: func() (c *config.Config, err error) {
			if c, err = config.Load(*file); err == nil {
				c.Listen, err = config.ParseListen(*listen)
			}
			return c, err
		},
	})
}
