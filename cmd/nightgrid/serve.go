package main

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"nightgrid/bootserver"
	"nightgrid/images"
	"nightgrid/internal/cli"
	"nightgrid/internal/config"
	"nightgrid/internal/head"
	"nightgrid/internal/journal"
	"nightgrid/internal/quantity"
)

func untilSignalled(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}

// serveOptions override the config file.
type serveOptions struct {
	head.Options
	file             string
	listen           netip.AddrPort
	device           string
	addresses        bootserver.Range
	witness, gateway bool
}

func serveCommand() *cobra.Command {
	var o serveOptions
	cmd := cli.Command("serve", "Run the head", o.serve)
	cmd.Flags().StringVar(&o.device, "interface", "", "boot the machines on this network `interface` (default: boot none)")
	cli.Option(cmd, &o.addresses, bootserver.ParseRange, "dhcp-range", "hand out the addresses `A-B`; only on a network of your own")
	cli.Option(cmd, &o.Enrol, quantity.ParseDuration, "enrol", "approve every machine that boots within this `time`, such as 1h")
	cli.Option(cmd, &o.listen, config.ParseListen, "listen", "also take nodes and /metrics at this `address:port` (default 127.0.0.1:7170)")
	cmd.Flags().StringVar(&o.file, "config", "", "the config `file` (default "+config.DefaultFile+", if it exists)")
	cmd.Flags().StringVar(&o.Join.Token, "join", "", "become a further head of the site that made this `token` with nightgrid head token")
	cmd.Flags().BoolVar(&o.witness, "witness", false, "with --join: only vote, so that two heads can fail over")
	cmd.Flags().BoolVar(&o.gateway, "gateway", false, "with --join: boot one room on this machine's own network")
	cmd.Flags().StringVar(&o.Join.Name, "name", "", "with --join: this member's `name`, and a gateway's room (default: the machine's)")
	return cmd
}

func (o *serveOptions) serve(cmd *cobra.Command, _ []string) error {
	debug.SetGCPercent(50) // a long queue is most of the heap, and a head may be a Pi
	switch {
	case o.witness && o.gateway:
		return errors.New("a machine is a witness or a gateway; leave out one of the two")
	case (o.witness || o.gateway || o.Join.Name != "") && o.Join.Token == "":
		return errors.New("--witness, --gateway and --name go with --join; get a token with `nightgrid head token` on a head")
	case o.witness:
		o.Join.Role = journal.Witness
	case o.gateway:
		o.Join.Role = journal.Gateway
	}
	o.Config = o.configure
	o.State, o.Cache, o.Agents, o.Log = cli.State(cmd), images.DefaultCache(), head.AgentsDir(), cmd.ErrOrStderr()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // the config reloads by itself
	ctx, stop := untilSignalled(cmd)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	return head.Run(ctx, o.Options)
}

func (o *serveOptions) configure() (settings *config.Config, err error) {
	file := o.file
	if _, err := os.Stat(config.DefaultFile); file == "" && !errors.Is(err, os.ErrNotExist) {
		file = config.DefaultFile
	}
	if settings = config.Default(); file != "" {
		if settings, err = config.Load(file); err != nil {
			return nil, err
		}
	}
	if o.listen.IsValid() {
		settings.Listen = o.listen
	}
	if o.device != "" {
		network := settings.Network(o.device)
		if o.addresses.IsSet() {
			network.Range = o.addresses
		}
	} else if o.addresses.IsSet() {
		return nil, errors.New("--dhcp-range needs --interface, to say which network gets the addresses")
	}
	if o.Enrol > 0 && len(settings.Networks) == 0 {
		return nil, errors.New("--enrol needs --interface, to say which network's machines to boot")
	}
	return settings, nil
}
