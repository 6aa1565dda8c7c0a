package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const maxURL = 2000

// ParseWebhook takes only an address that every server reads alike.
func ParseWebhook(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || len(text) > maxURL || address.Scheme != "https" && address.Scheme != "http" || address.Hostname() == "" || address.User != nil {
		return nil, fmt.Errorf("%.60q is no webhook; write it like https://chat.example.org/hooks/abc, without a user's name", text)
	}
	if path := address.EscapedPath(); !regexp.MustCompile(`^[\w./~:@=+,-]*$`).MatchString(path) || strings.Contains(path, "..") {
		return nil, fmt.Errorf("the webhook %.60q has a path with .. or an unusual character; write it plainly", text)
	}
	address.Host = strings.TrimSuffix(strings.ToLower(address.Host), map[string]string{"http": ":80", "https": ":443"}[address.Scheme])
	return address, nil
}

// CheckWebhook refuses an address that the site has not allowed.
func (s Site) CheckWebhook(text string) (*url.URL, error) {
	address, err := ParseWebhook(text)
	if err == nil && !slices.ContainsFunc(s.Webhooks, func(allowed *url.URL) bool {
		return address.Scheme == allowed.Scheme && address.Host == allowed.Host && strings.HasPrefix(address.Path+"/", strings.TrimSuffix(allowed.Path, "/")+"/")
	}) {
		return nil, fmt.Errorf("the site does not allow a webhook at %.80q; ask an administrator to list it under allow in [webhooks]", text)
	}
	return address, err
}

// Post follows no redirection, which could lead anywhere.
func (s Site) Post(ctx context.Context, webhook string, notice Notice) error {
	address, err := s.CheckWebhook(webhook)
	if err != nil {
		return Refusal{errors.New("the site no longer allows its webhook")}
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	body, _ := json.Marshal(notice) // it holds only what JSON has
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return Refusal{err}
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}).Do(request)
	if err != nil {
		return fmt.Errorf("%s: %w", address.Host, errors.Unwrap(err)) // the path is often a secret
	}
	response.Body.Close()
	err = fmt.Errorf("%s answered %d", address.Host, response.StatusCode)
	switch code := response.StatusCode; {
	case code < http.StatusMultipleChoices:
		return nil
	case code < http.StatusInternalServerError && code != http.StatusTooManyRequests:
		return Refusal{err}
	}
	return err
}
