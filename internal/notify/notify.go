// Package notify tells of a job's start or end, by mail or by webhook. It reaches
// only the mail server and the addresses that the site has named.
package notify

import (
	"context"
	"fmt"
	"net/mail"
	"net/url"
	"time"

	"nightgrid/internal/api"
)

// patience bounds one delivery.
const patience = 10 * time.Second

// Site is the site's ways out.
type Site struct {
	// Server is a host and a port. Without one, no mail is sent.
	Server string
	From   *mail.Address
	// Domain completes an address that is only a name.
	Domain             string
	User, PasswordFile string
	// Webhooks are the addresses at or beneath which one may lie.
	Webhooks []*url.URL
}

// Notice is what is told, and a webhook's body.
type Notice struct {
	// Event is started, or the job's final state.
	Event string  `json:"event"`
	Text  string  `json:"text"`
	Job   api.Job `json:"job"`
}

// NewNotice tells of a job's start, or else of its end.
func NewNotice(j api.Job, started bool) Notice {
	event := string(j.State)
	if started {
		event = "started"
	}
	return Notice{event, fmt.Sprintf("Nightgrid job %d (%s): %s", j.ID, j.Name, event), j}
}

// Refusal is a failure that another try would not mend.
type Refusal struct{ error }

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, patience)
}
