package nodeagent

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"nightgrid/internal/link"
)

func TestOnlyAPinnedPCWaitsForASlowTPM(t *testing.T) {
	for _, c := range []struct {
		name         string
		pinned       bool
		takes, waits time.Duration
		err          error
		proves       bool
	}{
		{"quick", false, time.Second, time.Second, nil, true},
		{"broken", false, 0, 0, errors.New("broken"), false},
		{"slow", false, 20 * time.Second, 3 * time.Second, nil, false},
		{"slow and pinned", true, 20 * time.Second, 20 * time.Second, nil, true},
		{"stuck and pinned", true, 5 * time.Minute, 30 * time.Second, nil, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			proof := startProof(slog.New(slog.DiscardHandler), c.pinned, func() (link.Proof, error) {
				if time.Sleep(c.takes); c.err != nil {
					return link.Proof{}, c.err
				}
				return link.Proof{Key: []byte("key")}, nil
			})(t.Context())
			if waited, proved := time.Since(start), proof.Key != nil; waited != c.waits || proved != c.proves {
				t.Errorf("a %s TPM: proof %v after %v, want %v after %v", c.name, proved, waited, c.proves, c.waits)
			}
			time.Sleep(c.takes) // for the TPM to end
		})
	}
}
