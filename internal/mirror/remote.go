package mirror

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"nightgrid/internal/job"
	"nightgrid/internal/members"
	"nightgrid/internal/wire"
)

const (
	listCall   members.Call[string, []File]             = "mirror/list"
	removeCall members.Call[[]string, members.None]     = "mirror/remove"
	settleCall members.Call[members.None, members.None] = "mirror/settle"
	readCall   members.Stream[string]                   = "mirror/read"
	writeCall  members.Stream[Piece]                    = "mirror/write"
)

// Handle lets the leader keep this tree as a copy of its own.
func (t Tree) Handle(routes *http.ServeMux) {
	listCall.Handle(routes, func(_ context.Context, name string) ([]File, error) { return t.list(name) })
	removeCall.Handle(routes, func(_ context.Context, names []string) (_ members.None, err error) {
		for _, name := range names {
			err = errors.Join(err, t.remove(name))
		}
		return members.None{}, err
	})
	settleCall.Handle(routes, func(context.Context, members.None) (members.None, error) {
		return members.None{}, errors.Join(t.bury(), t.sync())
	})
	writeCall.Handle(routes, func(_ context.Context, piece Piece, content io.Reader, _ io.Writer) error {
		return t.write(piece, content)
	})
	readCall.Handle(routes, func(_ context.Context, name string, _ io.Reader, answer io.Writer) error {
		piece, content, file, err := t.read(name, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if err = wire.Send(answer, piece, nil); err == nil {
			_, err = io.Copy(answer, content)
		}
		return err
	})
}

// pair is this tree and one member's.
type pair struct {
	Tree
	network *members.Network
	member  job.HeadID
}

// send passes over a file that has been deleted meanwhile.
func (p pair) send(ctx context.Context, name string, from int64, sync bool) error {
	piece, content, file, err := p.read(name, from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if piece.Sync = sync; piece.From == piece.Size {
		content = nil
	}
	answer, err := writeCall.Open(ctx, p.network, p.member, piece, content)
	if err == nil {
		return answer.Close()
	} else if errors.Is(err, members.Refusal(errGap.Error())) {
		return p.send(ctx, name, 0, sync)
	}
	return err
}

func (p pair) fetch(ctx context.Context, name string) error {
	answer, err := readCall.Open(ctx, p.network, p.member, name, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	piece, _, err := wire.Receive[Piece](answer)
	if err != nil {
		return err
	}
	return p.write(piece, answer)
}

func (p pair) remove(ctx context.Context, names ...string) error {
	_, err := removeCall.Ask(ctx, p.network, p.member, names)
	return err
}

func (p pair) settle(ctx context.Context) error {
	_, err := settleCall.Ask(ctx, p.network, p.member, members.None{})
	return err
}

// compare lists both sides of a name. Theirs come first, so that no file looks theirs alone for being new here.
func (p pair) compare(ctx context.Context, name string) (ours, theirs []File, err error) {
	if theirs, err = listCall.Ask(ctx, p.network, p.member, name); err == nil {
		ours, err = p.list(name)
	}
	return ours, theirs, err
}

func byName(files []File) map[string]File {
	named := make(map[string]File, len(files))
	for _, file := range files {
		named[file.Name] = file
	}
	return named
}
