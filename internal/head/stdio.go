package head

import (
	"context"
	"errors"
	"net"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/spool"
	"nightgrid/internal/wire"
)

func (h *Head) storeOutput(ctx context.Context, stream net.Conn, uid uint32, attempt job.Attempt) {
	writer, failure := h.spool.Job(uid, attempt.Job).Writer(attempt)
	if failure == nil {
		defer writer.Close()
	}
	for {
		chunk, data, err := wire.ReceiveAtMost[link.Chunk](stream, link.MaxChunk+maxOpen)
		if err != nil || ctx.Err() != nil {
			return
		}
		var stored link.Stored
		if failure == nil {
			stored.Next, failure = writer.Put(chunk, data)
		}
		if errors.Is(failure, spool.ErrGap) && h.mayLackFiles() {
			return // the node asks again
		}
		if failure != nil {
			stored.Refusal = "its output could not be kept: " + failure.Error()
		}
		h.watchers.notify(attempt.Job)
		if wire.Send(stream, stored, nil) != nil {
			return
		}
	}
}

func (h *Head) feedInput(ctx context.Context, stream net.Conn, uid uint32, open link.Open) {
	id := open.Attempt.Job
	changed, stop := h.watchers.watch(id)
	defer stop()
	for offset, buffer := open.Offset, make([]byte, link.MaxChunk); ; {
		n, end, err := h.spool.Job(uid, id).ReadInput(offset, buffer)
		if err != nil || (n > 0 || end) && wire.Send(stream, link.InputChunk{End: end}, buffer[:n]) != nil || end {
			return
		}
		if offset += int64(n); n > 0 {
			h.attached.consumed(id, offset)
			h.watchers.notify(id)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
