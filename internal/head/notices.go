package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/notify"
	"nightgrid/scheduler"
)

const (
	maxRecipients = 10
	// The pause between tries doubles, so that they span about five hours.
	firstNoticePause, maxNoticeTries = 2 * time.Second, 14
	noticesAtOnce, noticesInRound    = 8, 64
)

// wishes checks whom a submission wants told.
func (h *Head) wishes(spec *job.Spec, asked *api.Notify) (note string, err error) {
	if asked == nil {
		return "", nil
	}
	site, wishes := h.settings().Notices, job.Notify{Webhook: asked.Webhook}
	for _, event := range asked.On {
		known := map[api.JobEvent]job.Events{api.Begins: job.Begins, api.Ends: job.Ends, api.Fails: job.Fails}[event]
		if wishes.On |= known; known == 0 {
			return "", fmt.Errorf("%.20q is none of the events begin, end and fail", event)
		}
	}
	switch {
	case len(asked.Mail) > maxRecipients:
		return "", fmt.Errorf("a job can send mail to %d addresses; use a mailing list", maxRecipients)
	case len(asked.Mail) > 0 && site.Server == "" && asked.IfPossible:
		asked.Mail, note = nil, "no mail will be sent, since the site has no mail server"
	case len(asked.Mail) > 0 && site.Server == "":
		return "", errors.New("the site has no mail server; leave out --mail, or ask an administrator to add [mail] to the config")
	}
	for _, text := range asked.Mail {
		address, err := site.Recipient(cmp.Or(text, spec.Owner.Name))
		if err != nil {
			return "", err
		}
		wishes.Mail = append(wishes.Mail, address)
	}
	if wishes.Webhook != "" {
		_, err = site.CheckWebhook(wishes.Webhook)
	}
	if wishes.On = cmp.Or(wishes.On, job.Ends); wishes.Mail != nil || wishes.Webhook != "" {
		spec.Notify = &wishes
	}
	return note, err
}

// postman delivers notices while this head leads. If the lead passes during a delivery, that one may come twice.
type postman struct {
	*Head
	errands map[scheduler.Told]*errand
}

// errand is a notice, and those who have not yet had it.
type errand struct {
	told   scheduler.Told
	notice notify.Notice
	left   job.Notify
	tries  int
	next   time.Time
}

func (e *errand) isDone() bool { return len(e.left.Mail) == 0 && e.left.Webhook == "" }

func (p *postman) round() {
	for more := true; more; {
		reign := p.reign()
		if reign.term == 0 || reign.ctx.Err() != nil {
			p.errands = nil
			return
		}
		due := p.due()
		var deliveries errgroup.Group
		deliveries.SetLimit(noticesAtOnce)
		for _, e := range due {
			deliveries.Go(func() error { p.deliver(reign.ctx, e); return nil })
		}
		_ = deliveries.Wait()
		more = len(due) == noticesInRound
		if done := slices.DeleteFunc(due, func(e *errand) bool { return !e.isDone() }); len(done) > 0 {
			more = p.record(done) == nil && more // or else the next round does
		}
	}
}

// due puts those first that have failed least, so that a dead server holds up little else.
func (p *postman) due() (due []*errand) {
	open := map[scheduler.Told]*errand{}
	p.journal.View(func(state *journal.State) {
		for _, id := range state.Queue.Untold() {
			j := state.Queue.Job(id)
			told := scheduler.Told{Job: id, Events: j.Untold()}
			if open[told] = p.errands[told]; open[told] == nil {
				open[told] = &errand{told: told, notice: notify.NewNotice(summarise(j, job.Ref{Job: id}), told.Events == job.Begins), left: *j.Spec.Notify}
			}
		}
	})
	p.errands = open
	due = slices.DeleteFunc(slices.Collect(maps.Values(open)), func(e *errand) bool { return time.Now().Before(e.next) })
	slices.SortFunc(due, func(a, b *errand) int {
		return cmp.Or(cmp.Compare(a.tries, b.tries), cmp.Compare(a.told.Job, b.told.Job))
	})
	return due[:min(len(due), noticesInRound)]
}

func (p *postman) deliver(ctx context.Context, e *errand) {
	site := p.settings().Notices
	e.tries++
	settled := func(err error) bool {
		_, refused := errors.AsType[notify.Refusal](err)
		last := refused || e.tries >= maxNoticeTries
		if err != nil && (last || e.tries == 1) {
			p.log.Warn("a job's notice was not delivered", "job", e.told.Job, "given_up", last, "error", err)
		}
		return err == nil || last
	}
	e.left.Mail = slices.DeleteFunc(slices.Clone(e.left.Mail), func(to string) bool { return settled(site.Mail(ctx, to, e.notice)) })
	if e.left.Webhook != "" && settled(site.Post(ctx, e.left.Webhook, e.notice)) {
		e.left.Webhook = ""
	}
	if !e.isDone() {
		e.next = time.Now().Add(firstNoticePause << (e.tries - 1))
	}
}

func (p *postman) record(done []*errand) error {
	err := p.journal.Update(func(tx *journal.Tx) error {
		for _, e := range done {
			if j := tx.Queue.Job(e.told.Job); j != nil && j.Untold() == e.told.Events {
				tx.DoQueue(scheduler.Change{Told: &e.told})
			}
		}
		return nil
	})
	for _, e := range done {
		if err == nil {
			delete(p.errands, e.told)
		}
	}
	return err
}
