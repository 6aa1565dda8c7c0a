// Package head is the head node: it joins the journal, the scheduler, the boot
// server, the file service and the API into one program.
//
// Whatever must survive a crash is decided inside a journal.Tx. The rest, such
// as who is connected, is in the roster and is rebuilt as nodes call in.
package head

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"nightgrid/bootserver"
	"nightgrid/images"
	"nightgrid/images/store"
	"nightgrid/internal/account"
	"nightgrid/internal/authority"
	"nightgrid/internal/config"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/mirror"
	"nightgrid/internal/quantity"
	"nightgrid/internal/saves"
	"nightgrid/internal/spool"
	"nightgrid/internal/swarm"
	"nightgrid/internal/trend"
)

// Options say how to run a head.
type Options struct {
	State string
	// Config reads the config, and is called again and again.
	Config func() (*config.Config, error)
	Clock  Clock // default: the system's
	Cache  images.Cache
	// Agents is the directory of the agent's programs.
	Agents string
	// Enrol is how long unknown machines are approved as they boot.
	Enrol time.Duration
	// ArchiveAfter is how long a finished job stays in memory; zero: the default.
	ArchiveAfter time.Duration
	Join         Joining
	// JobClock is the time of day that the journal goes by; default: the system's.
	JobClock func() time.Time
	Log      io.Writer
}

// Head is a running head.
type Head struct {
	locksFrom atomic.Pointer[time.Time]
	options   Options
	// listen and networks are fixed at the start; the rest of the config is current.
	listen   netip.AddrPort
	networks []*bootserver.Network
	floating netip.Addr
	current  atomic.Pointer[settings]
	upkeep   upkeep
	bootID   string
	log      *slog.Logger

	dir       *stateDir
	journal   *journal.Journal
	history   *journal.History
	authority *authority.Authority
	spool     *spool.Store
	saves     *saves.Store
	files     fileService
	images    *store.Store
	tracker   *swarm.Tracker
	accounts  account.Directory
	metrics   *metrics
	chronicle *chronicle
	trends    trend.Store

	calls            tally[uint32]
	insiders         sorted
	bodies           bodyBudgets
	roster           *roster
	nodeLogs         nodeLogs
	streams          openStreams
	watchers         watchers
	meetings         meetings
	endings          endings
	attached         attachments
	power            power
	guesses          guesses
	survey           survey
	saveOrders       map[job.Attempt]saveOrder
	unsavedOverrides unsavedOverrides
	fetches          fetches
	boot             *bootPolicy
	port             *port
	browserTLS       *tls.Config
	api              http.Handler

	council      council
	copies       copies
	promoting    atomic.Bool
	floatTrouble atomic.Pointer[string]
	// compared is the clock's origin as of when it last agreed with a leader's that was trusted.
	compared atomic.Pointer[time.Time]

	ctx     context.Context //nolint:containedctx // the head's own lifetime
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	closers []func() error
}

// Run serves until ctx ends, or the head must stop.
func Run(ctx context.Context, options Options) error {
	for {
		h, err := Start(ctx, options)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return h.Close()
		case why := <-h.council.halted:
			if err := h.Close(); !errors.Is(why, errPromoted) {
				return errors.Join(why, err)
			}
		}
	}
}

// Start returns once the head serves. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Head, error) {
	options.ArchiveAfter = cmp.Or(options.ArchiveAfter, archiveAfter)
	options.Clock = cmp.Or[Clock](options.Clock, systemClock{})
	if options.JobClock == nil {
		options.JobClock = time.Now
	}
	h := &Head{options: options, bootID: string(bootID()), log: slog.New(slog.NewTextHandler(options.Log, nil)), roster: newRoster(), chronicle: newChronicle(), tracker: swarm.NewTracker()}
	h.ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	h.calls.each, h.calls.all = maxCalls, math.MaxInt
	h.metrics, h.council.halted = newMetrics(h), make(chan error, 1)
	// What the user may have got wrong comes first, and what is slow last.
	for _, step := range []func(context.Context) error{h.checkSite, h.openIdentity, h.openBrowserTLS, h.openState, h.openPort, h.startBoot, h.startTerms, h.startAPI} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, h.Close())
		}
	}
	h.serveBoot()
	h.servePort()
	h.startCouncil()
	h.every(time.Second, h.tick)
	h.every(time.Second, h.reconcile)
	h.every(time.Second, h.upkeep.tick)
	h.every(time.Second, (&postman{Head: h}).round)
	h.every(time.Second, (&lender{Head: h}).round)
	h.every(10*time.Second, h.prepareDesktops)
	h.every(saveUsageEvery, h.saveUsage)
	h.closers = append(h.closers, func() error { h.saveUsage(); return nil })
	h.every(min(options.ArchiveAfter, 10*time.Second), h.archive)
	h.every(min(options.ArchiveAfter/4, 30*time.Second), h.collectImages)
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

func (h *Head) checkSite(context.Context) error {
	c, err := h.options.Config()
	if err != nil {
		return err
	}
	h.listen, h.networks = c.Listen, c.Networks
	for _, network := range h.networks {
		detach, err := network.Attach()
		if err != nil {
			return err
		}
		h.closers = append(h.closers, detach)
	}
	return nil
}

func (h *Head) openIdentity(ctx context.Context) (err error) {
	if h.dir, err = claimStateDir(h.options.State); err != nil {
		return err
	}
	h.closers, h.upkeep.Head = append(h.closers, h.dir.release), h
	h.warn("empty the scratch directory", errors.Join(os.RemoveAll(h.dir.private(scratchDir)), os.Mkdir(h.dir.private(scratchDir), 0o700)))
	if err = h.dir.finishPromotion(); err == nil {
		err = h.readMembership()
	}
	if err == nil {
		err = h.join(ctx)
	}
	if err == nil {
		h.authority, err = authority.Open(h.dir.private(keyName))
	}
	if err == nil {
		h.council.network.Certificate, err = h.authority.Member()
	}
	return err
}

func (h *Head) openState(ctx context.Context) (err error) {
	dir := h.dir
	if err := h.openJournal(); err != nil {
		return err
	}
	if err := h.upkeep.start(ctx); err != nil {
		return err
	}
	h.floating = h.settings().Floating
	if h.images, err = store.Open(dir.private(imagesDir), func() quantity.Bytes { return h.settings().ImageQuota }); err != nil {
		return err
	}
	h.spool = spool.New(dir.private(mirror.Appended), func() spool.Limits { return h.settings().Logs })
	h.saves = saves.Open(dir.private(savesDir), func() quantity.Bytes { return h.settings().SaveQuota })
	return errors.Join(h.unsavedOverrides.open(dir), h.openFileService(), h.openCopies())
}

func (h *Head) openJournal() (err error) {
	if h.history, err = journal.OpenHistory(h.dir.private("journal")); err != nil {
		return err
	}
	h.closers = append(h.closers, h.history.Close)
	options := journal.Options{Self: h.self(), Network: h.openNetwork(), Settle: h.settle, End: h.endTerm, Now: h.options.JobClock}
	if h.is(journal.Head) {
		options.Begin, options.History = h.beginTerm, h.history
	}
	if h.journal, err = journal.Open(h.dir.private("journal"), options); err == nil {
		h.closers = append(h.closers, h.journal.Close)
	}
	return err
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
