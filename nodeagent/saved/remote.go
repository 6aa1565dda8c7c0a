package saved

import (
	"context"
	"errors"
	"net"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

const (
	// lanes is how many blocks are on their way at once, which fills a gigabit link.
	lanes      = 4
	retryPause = 100 * time.Millisecond
)

// Remote is a task's part of the head's store. A request waits for as long as
// the head is away, and is then sent again.
type Remote struct {
	ctx  context.Context //nolint:containedctx // FUSE calls carry no lifetime of their own
	dial func(context.Context) (net.Conn, error)
	idle chan net.Conn // nil stands for one that is yet to be opened
}

// NewRemote works until ctx ends. An error of dial is final.
func NewRemote(ctx context.Context, dial func(context.Context) (net.Conn, error)) *Remote {
	r := &Remote{ctx, dial, make(chan net.Conn, lanes)}
	for range lanes {
		r.idle <- nil
	}
	return r
}

func (r *Remote) call(request link.SaveRequest, data []byte) (_ []byte, err error) {
	stream := <-r.idle
	defer func() { r.idle <- stream }()
	for ; r.ctx.Err() == nil; time.Sleep(retryPause) {
		if stream == nil {
			if stream, err = r.open(); err != nil {
				return nil, err
			}
		}
		if wire.Send(stream, request, data) == nil {
			switch reply, block, err := wire.Receive[link.SaveReply](stream); {
			case reply.Refusal != "":
				return nil, errors.New(reply.Refusal)
			case err == nil:
				return block, nil
			}
		}
		stream.Close()
		stream = nil
	}
	return nil, context.Cause(r.ctx)
}

func (r *Remote) open() (net.Conn, error) {
	stream, err := r.dial(r.ctx)
	if err == nil {
		context.AfterFunc(r.ctx, func() {
			_ = stream.SetDeadline(time.Now()) // a multiplexed stream's Close leaves readers waiting
			stream.Close()
		})
	}
	return stream, err
}

// Commit returns once the save is on the head's disk, and is the task's.
func (r *Remote) Commit(save *job.Save) error {
	_, err := r.call(link.SaveRequest{Op: link.Commit, Save: save}, nil)
	return err
}

// GiveUp tells the head why a save has failed.
func (r *Remote) GiveUp(save job.SaveID, trouble job.Trouble) error {
	_, err := r.call(link.SaveRequest{Op: link.GiveUp, Pack: job.Pack{Save: save}, Trouble: trouble}, nil)
	return err
}
