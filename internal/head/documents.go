package head

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"nightgrid/internal/config"
	"nightgrid/internal/journal"
	"nightgrid/internal/members"
)

const (
	configDocument journal.DocumentName = "config"
	// seenName holds this head's own config as it was when that was last the site's, or at joining.
	seenName = "config.seen"
	// siteConfigName is a copy of the site's config, for people.
	siteConfigName = "site.toml"

	publishCall members.Call[*journal.Document, members.None] = "publish"
)

func (h *Head) document(name journal.DocumentName) (d journal.Document, found bool) {
	h.journal.View(func(state *journal.State) { d, found = state.Documents[name] })
	if !found && name == configDocument {
		return h.council.Config, h.council.Config.Path != ""
	}
	return d, found
}

func (h *Head) configAsDocument(c *config.Config) *journal.Document {
	path, _ := filepath.Abs(c.Path)
	return &journal.Document{Name: configDocument, Path: path, Text: c.Text, From: h.self()}
}

// publish gives up at once. Its callers ask again until the journal has the text.
func (h *Head) publish(d *journal.Document) {
	ctx, cancel := context.WithTimeout(h.ctx, awayAfter)
	defer cancel()
	if r := h.reign(); r != nil && r.term != 0 {
		_, _ = h.storeDocument(ctx, d)
	} else if r != nil && r.led {
		_, _ = publishCall.Ask(ctx, &h.council.network, r.leader, d)
	}
}

func (h *Head) storeDocument(_ context.Context, d *journal.Document) (members.None, error) {
	return members.None{}, h.journal.Update(func(tx *journal.Tx) error {
		if tx.Documents[d.Name] != *d {
			tx.Do(journal.Change{Document: d})
		}
		return nil
	})
}

func (u *upkeep) noteOwnConfig() error {
	own, err := u.options.Config()
	if err != nil {
		return err
	}
	return u.dir.write(seenName, []byte(own.SitePart))
}

// readConfig gives the site's config with this machine's own listen and networks. The last edit on any head is the site's.
func (u *upkeep) readConfig() (*config.Config, error) {
	own, err := u.options.Config()
	d, shared := u.document(configDocument)
	if err != nil || !shared {
		return own, err
	}
	seen, err := os.ReadFile(u.dir.private(seenName))
	edited := u.is(journal.Head) && string(seen) != own.SitePart && (own.SitePart != "" || d.From == u.self())
	switch {
	case d.Text == own.Text && (edited || err != nil):
		return own, u.dir.write(seenName, []byte(own.SitePart))
	case d.Text == own.Text:
		return own, nil
	case edited && u.accepted.Config != nil && u.accepted.Text == own.Text:
		u.publish(u.configAsDocument(own))
		return own, nil
	case edited:
		return own, nil
	}
	if u.sites == nil || u.sites.Text != d.Text {
		if u.sites, err = config.Parse(d.Path, d.Text); err != nil {
			u.sites = nil
			return nil, errors.Join(errors.New("this release cannot read the site's config"), err)
		}
		u.warn("keep a copy of the site's config", renameio.WriteFile(filepath.Join(u.dir.path, siteConfigName), []byte(d.Text), 0o600))
	}
	merged := *u.sites
	merged.Listen, merged.Networks = own.Listen, own.Networks
	return &merged, nil
}

func (u *upkeep) isSites(c *config.Config) bool { return u.sites != nil && u.sites.Text == c.Text }

// readsCalendar is true of the one member that looks at a calendar's source. The others take its text from the journal.
func (u *upkeep) readsCalendar(r *config.Room) bool {
	d, shared := u.document(configDocument)
	if shared && r.Calendar.IsURL() {
		current := u.reign()
		return current != nil && (current.term != 0 || u.isLone())
	}
	return !shared || d.From == u.self() || d.Text != u.accepted.Text
}

// shareCalendar reports whether it has taken another text.
func (u *upkeep) shareCalendar(r *config.Room, f *feed) (changed bool) {
	name := journal.DocumentName("calendar " + filepath.Base(f.copy))
	d, found := u.document(name)
	switch reads := u.readsCalendar(r); {
	case d.Text == f.text:
	case found && !reads:
		good, err := u.read(r, d.Text)
		f.failure, f.version = err, ""
		u.keep(f, d.Text, good)
		return true
	case reads && f.text != "" && len(u.roll()) > 0:
		u.publish(&journal.Document{Name: name, Path: f.copy, Text: f.text, From: u.self()})
	}
	return false
}
