package api

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"nightgrid/internal/job"
)

// NewLogin asks for a token with which a user can call from another machine.
type NewLogin struct {
	Name    string  `json:"name"`
	User    string  `json:"user,omitempty"`    // default: the caller
	Seconds float64 `json:"seconds,omitempty"` // default: 90 days
	// Room makes a teacher's token, which can only give that room back.
	Room job.RoomName `json:"room,omitempty"`
}

// Login is such a token.
type Login struct {
	Name    string       `json:"name"`
	User    string       `json:"user"`
	Made    time.Time    `json:"made"`
	Expires time.Time    `json:"expires"`
	Room    job.RoomName `json:"room,omitempty"`
	// Token is shown only once, and Pin with it: the head's key, as curl's --pinnedpubkey takes it.
	Token string `json:"token,omitempty"`
	Pin   string `json:"pin,omitempty"`
	// Certificate is the SHA-256 of the one that a browser is shown.
	Certificate string `json:"certificate_sha256,omitempty"`
}

// Caller is who the head takes a client for.
type Caller struct {
	User  string `json:"user"`
	Home  Text   `json:"home"`
	Admin bool   `json:"admin"`
}

// AddLogin makes a token.
func (c *Client) AddLogin(ctx context.Context, login NewLogin) (Login, error) {
	return post[Login](ctx, c, "/logins", login)
}

// Logins lists the caller's tokens, or for an administrator all.
func (c *Client) Logins(ctx context.Context) ([]Login, error) { return get[[]Login](ctx, c, "/logins") }

// Revoke ends a token of a user, who may be left empty, and the calls that use it.
func (c *Client) Revoke(ctx context.Context, user, name string) error {
	_, err := send[None](ctx, c, http.MethodDelete, "/logins/"+url.PathEscape(name)+"?"+url.Values{"user": {user}}.Encode(), nil)
	return err
}

// Caller says who is calling.
func (c *Client) Caller(ctx context.Context) (Caller, error) { return get[Caller](ctx, c, "/caller") }
