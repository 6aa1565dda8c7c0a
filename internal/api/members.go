package api

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"nightgrid/internal/job"
)

const (
	// StatusNoMajority refuses a decision that no leader has been asked for.
	StatusNoMajority = http.StatusFailedDependency
	// NoticeHeader has something that the user should know of an answer.
	NoticeHeader = "Notice"
)

// HeadState is what a member of the site is doing.
type HeadState string

// The states.
const (
	Leading   HeadState = "leading"
	Following HeadState = "following"
	Copying   HeadState = "copying" // it follows, and does not yet have everything
	Away      HeadState = "away"
	Alone     HeadState = "alone"   // the one that answers, if it knows of no leader
	Unknown   HeadState = "unknown" // the others, then
)

// Head is a head, a witness or a gateway.
type Head struct {
	Name      string    `json:"name"`
	Role      string    `json:"role"`
	State     HeadState `json:"state"`
	Votes     bool      `json:"votes"`
	Addresses []string  `json:"addresses"`
	Note      string    `json:"note,omitempty"`
}

// Promoted is what a promotion has made.
type Promoted struct {
	KnownUntil time.Time `json:"known_until"` // its last decision
	Held       int       `json:"held"`
	NextID     job.ID    `json:"next_id"`
}

// Heads lists the site's members.
func (c *Client) Heads(ctx context.Context) ([]Head, error) { return get[[]Head](ctx, c, "/heads") }

// HeadToken makes a token for `nightgrid serve --join`.
func (c *Client) HeadToken(ctx context.Context) (Token, error) {
	return post[Token](ctx, c, "/heads/tokens", None{})
}

// RemoveHead returns once the member has no part in the site.
func (c *Client) RemoveHead(ctx context.Context, name string) error {
	_, err := send[None](ctx, c, http.MethodDelete, "/heads/"+url.PathEscape(name), nil)
	return err
}

// Promote makes a head that has no majority its site's only one.
func (c *Client) Promote(ctx context.Context) (Promoted, error) {
	return post[Promoted](ctx, c, "/heads/promotion", None{})
}
