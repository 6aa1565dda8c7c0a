package nodeagent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"nightgrid/internal/link"
)

const (
	// tpmPatience is the most that a TPM may add to the boot of a PC that can do without it.
	tpmPatience = 3 * time.Second
	// pinnedPatience is for a PC that cannot.
	pinnedPatience = 30 * time.Second
)

// startProof sets a TPM to work, so that it is done when the network is up. The
// function that it returns gives no proof if the TPM is missing, broken or slow.
func startProof(log *slog.Logger, pinned bool, prove func() (link.Proof, error)) (await func(context.Context) link.Proof) {
	done := make(chan link.Proof, 1)
	go func() { // a TPM's command cannot be called off, but the kernel limits its time
		proof, err := prove()
		if err != nil && (pinned || !errors.Is(err, fs.ErrNotExist)) {
			log.Warn("the TPM cannot vouch for this machine", "error", err)
		}
		done <- proof
	}()
	patience := tpmPatience
	if pinned {
		patience = pinnedPatience
	}
	return func(ctx context.Context) link.Proof {
		select {
		case proof := <-done:
			return proof
		case <-time.After(patience):
			log.Warn("the TPM is too slow to vouch for this machine", "waited", patience)
		case <-ctx.Done():
		}
		return link.Proof{}
	}
}
