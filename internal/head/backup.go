package head

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/backup"
)

const (
	// scratchDir holds what is of no use after a restart.
	scratchDir = "scratch"
	// exportName is the journal's state within a backup.
	exportName = "journal/export"
)

func (h *Head) serveBackup(w http.ResponseWriter, _ *http.Request, _ caller) error {
	w.Header().Set("Content-Type", "application/zstd")
	w.Header().Set("Trailer", api.FailureTrailer)
	if err := h.writeBackup(w); err != nil {
		w.Header().Set(api.FailureTrailer, err.Error())
	}
	return nil
}

// writeBackup takes the queue first, so that whatever its jobs refer to is in the rest.
func (h *Head) writeBackup(to io.Writer) error {
	defer h.images.Keep()()
	made := time.Now()
	// A slow reader must not hold the stores open.
	staged, err := os.MkdirTemp(h.dir.private(scratchDir), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	if err := os.Mkdir(filepath.Join(staged, "journal"), 0o700); err != nil {
		return err
	}
	export, err := os.Create(filepath.Join(staged, exportName))
	if err != nil {
		return err
	}
	if err := errors.Join(h.journal.Export(export), export.Close(), h.history.Export(filepath.Join(staged, "journal"))); err != nil {
		return err
	}
	w, err := backup.NewWriter(to, backup.Label{Made: made, Config: h.settings().Text})
	if err == nil {
		err = w.AddTree(staged, "journal")
	}
	for _, name := range []string{"images", "calendars", "spool"} {
		if err == nil {
			err = w.AddTree(h.dir.private(""), name)
		}
	}
	if err != nil {
		return err
	}
	return w.Close()
}
