package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// FailureTrailer says why a reply that had begun is not whole.
const FailureTrailer = "Failure"

// Backup writes a backup of the running head.
func (c *Client) Backup(ctx context.Context, to io.Writer) error {
	return c.exchange(ctx, http.MethodGet, func() string { return "/backup" }, nil, func(r *http.Response) error {
		if _, err := io.Copy(to, r.Body); errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the head has stopped; start it, and try again")
		} else if err != nil {
			return err
		}
		if failure := r.Trailer.Get(FailureTrailer); failure != "" {
			return fmt.Errorf("the head could not make the backup: %s", failure)
		}
		return nil
	})
}
