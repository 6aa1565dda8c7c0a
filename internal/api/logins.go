package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// NewLogin asks for a token with which a user can call from another machine.
type NewLogin struct {
	Name    string  `json:"name"`
	User    string  `json:"user,omitempty"`    // default: the caller
	Seconds float64 `json:"seconds,omitempty"` // default: 90 days
}

// Login is such a token.
type Login struct {
	Name    string    `json:"name"`
	User    string    `json:"user"`
	Made    time.Time `json:"made"`
	Expires time.Time `json:"expires"`
	// Token is shown only once, and Pin with it: the head's key, as curl's --pinnedpubkey takes it.
	Token string `json:"token,omitempty"`
	Pin   string `json:"pin,omitempty"`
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
