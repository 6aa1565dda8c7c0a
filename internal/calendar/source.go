package calendar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"nightgrid/internal/textfile"
)

const fetchPatience = time.Minute

// Source is a file's name, or a URL.
type Source string

// IsURL is false for a file.
func (s Source) IsURL() bool { return strings.Contains(string(s), "://") }

// String leaves out a URL's path, which is often its password.
func (s Source) String() string {
	if !s.IsURL() {
		return string(s)
	}
	if address, err := url.Parse(string(s)); err == nil {
		return "the calendar at " + address.Host
	}
	return "the calendar's URL"
}

// Fetch returns the calendar's text.
func (s Source) Fetch(ctx context.Context) (string, error) {
	if !s.IsURL() {
		return textfile.Read(string(s), MaxSize)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.Replace(string(s), "webcal://", "https://", 1), nil)
	var response *http.Response
	if err == nil {
		response, err = http.DefaultClient.Do(request)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return "", fmt.Errorf("%w; check the URL, and that the head can reach it", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("its server answered with status %d; check the URL", response.StatusCode)
	}
	return textfile.From(response.Body, "it", MaxSize)
}
