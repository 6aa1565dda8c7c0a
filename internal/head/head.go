// Package head is the head node: it joins the journal, the scheduler, the boot
// server, the file service and the API into one program.
//
// Whatever must survive a crash is decided inside a journal.Tx. The rest, such
// as who is connected, is in the roster and is rebuilt as nodes call in.
package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"nightgrid/images"
	"nightgrid/internal/account"
	"nightgrid/internal/authority"
	"nightgrid/internal/config"
	"nightgrid/internal/files/export"
	"nightgrid/internal/journal"
	"nightgrid/internal/spool"
)

// Options say how to run a head.
type Options struct {
	State  string
	Config *config.Config
	Cache  images.Cache
	// Agents is the directory of the agent's programs.
	Agents string
	// Enrol is how long unknown machines are approved as they boot.
	Enrol time.Duration
	// ArchiveAfter is how long a finished job stays in memory; zero: the default.
	ArchiveAfter time.Duration
	Log          io.Writer
}

// Head is a running head.
type Head struct {
	options Options
	config  *config.Config
	log     *slog.Logger

	journal   *journal.Journal
	history   *journal.History
	authority *authority.Authority
	spool     *spool.Store
	site      *export.Site
	files     *export.Pool
	accounts  account.Directory
	adminGID  *uint32
	metrics   *metrics

	roster   *roster
	nodeLogs nodeLogs
	streams  openStreams
	watchers watchers
	attached attachments
	fetches  fetches
	boot     *bootPolicy
	port     *port

	ctx     context.Context //nolint:containedctx // the head's own lifetime
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	closers []func() error
}

// Start returns once the head serves. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Head, error) {
	options.ArchiveAfter = cmp.Or(options.ArchiveAfter, archiveAfter)
	h := &Head{options: options, config: options.Config, log: slog.New(slog.NewTextHandler(options.Log, nil)), roster: newRoster()}
	h.ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	h.metrics = newMetrics(h)
	// What the user may have got wrong comes first, and what is slow last.
	for _, step := range []func(context.Context) error{h.checkSite, h.openState, h.openPort, h.startBoot, h.startAPI} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, h.Close())
		}
	}
	h.servePort()
	h.every(time.Second, h.tick)
	h.every(min(options.ArchiveAfter, 10*time.Second), h.archive)
	return h, nil
}

// Close stops the head. Running jobs carry on, and wait for its return.
func (h *Head) Close() (err error) {
	h.stop()
	h.tasks.Wait()
	for _, closeOne := range slices.Backward(h.closers) {
		err = errors.Join(err, closeOne())
	}
	return err
}

func (h *Head) every(period time.Duration, work func()) {
	h.tasks.Go(func() {
		for ticks := time.NewTicker(period); ; {
			select {
			case <-h.ctx.Done():
				return
			case <-ticks.C:
				work()
			}
		}
	})
}

func (h *Head) checkSite(ctx context.Context) error {
	for _, network := range h.config.Networks {
		detach, err := network.Attach()
		if err != nil {
			return err
		}
		h.closers = append(h.closers, detach)
	}
	if h.config.AdminGroup != "" {
		gid, err := account.GroupID(ctx, h.config.AdminGroup)
		if err != nil {
			return fmt.Errorf("admin_group: %w", err)
		}
		h.adminGID = &gid
	}
	return nil
}

func (h *Head) openState(context.Context) error {
	dir, err := claimStateDir(h.options.State)
	if err != nil {
		return err
	}
	h.closers = append(h.closers, dir.release)
	if h.site, err = export.NewSite(h.config.Software, h.config.Data, h.config.HomeReadable, []string{dir.path}); err != nil {
		return err
	}
	if h.authority, err = authority.Open(dir.private("key")); err != nil {
		return err
	}
	if h.files, err = export.NewPool(dir.private("files")); err != nil {
		return err
	}
	h.closers = append(h.closers, func() error { h.files.Close(); return nil })
	h.spool = spool.New(dir.private("spool"), h.config.Logs)
	if h.journal, err = journal.Open(dir.private("journal"), h.settle, h.options.Log); err != nil {
		return err
	}
	h.closers = append(h.closers, h.journal.Close)
	if h.history, err = journal.OpenHistory(dir.private("journal")); err != nil {
		return err
	}
	h.closers = append(h.closers, h.history.Close)
	if err := h.resume(dir.lostPower()); err != nil {
		return err
	}
	return dir.markRunning()
}

// AgentsDir finds the agent's programs: beside this one, or where `make install` puts them.
func AgentsDir() string {
	self, _ := os.Executable()
	dir := filepath.Dir(self)
	if _, err := os.Stat(filepath.Join(dir, agentName)); err != nil {
		return filepath.Join(dir, "..", "lib", "nightgrid")
	}
	return dir
}
