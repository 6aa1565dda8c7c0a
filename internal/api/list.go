package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// listPiece is how much of a long list is sent or decoded at once.
const listPiece = 64 << 10

// WriteList writes a JSON array with a line for each row, so that the caller can
// decode its pieces meanwhile. It lets go of each row that it has written.
func WriteList[Row any](w io.Writer, list []*Row) {
	out := bufio.NewWriterSize(w, listPiece)
	rows := json.NewEncoder(out)
	_ = out.WriteByte('[') // these fail only if the caller has gone
	for i, row := range list {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		_, list[i] = rows.Encode(row), nil
	}
	_, _ = out.WriteByte(']'), out.Flush()
}

func getList[Row any](ctx context.Context, c *Client, path string) (list []*Row, err error) {
	err = c.exchange(ctx, http.MethodGet, func() string { return path }, nil, func(r *http.Response) (err error) {
		if list, err = readList[Row](r.Body); err != nil {
			return &cutOffError{err}
		}
		return nil
	})
	return list, err
}

// readList uses every CPU, since to decode a list takes longer than to write it.
func readList[Row any](from io.Reader) ([]*Row, error) {
	var decoding errgroup.Group
	decoding.SetLimit(runtime.GOMAXPROCS(0))
	var pieces []*[]*Row
	var err error
	for lines, last := bufio.NewReader(from), false; !last; {
		var piece []byte
		if piece, last, err = nextPiece(lines); err != nil {
			break
		}
		rows := new([]*Row)
		pieces = append(pieces, rows)
		decoding.Go(func() error { return json.Unmarshal(piece, rows) })
	}
	if err := cmp.Or(decoding.Wait(), err); err != nil {
		return nil, err
	}
	list := []*Row{}
	for _, rows := range pieces {
		list = append(list, *rows...)
	}
	return list, nil
}

// nextPiece gives some whole rows as an array of their own.
func nextPiece(lines *bufio.Reader) (piece []byte, last bool, err error) {
	piece = make([]byte, 0, listPiece+lines.Size())
	for err == nil && (len(piece) < listPiece || piece[len(piece)-1] != '\n') {
		var line []byte
		line, err = lines.ReadSlice('\n')
		if piece = append(piece, line...); errors.Is(err, bufio.ErrBufferFull) {
			err = nil
		}
	}
	switch last = errors.Is(err, io.EOF); {
	case err == nil:
		piece = append(piece, ']')
	case !last:
		return nil, false, err
	case !bytes.HasSuffix(piece, []byte("]")):
		return nil, false, io.ErrUnexpectedEOF
	case len(piece) == 1:
		return []byte("[]"), true, nil
	}
	piece[0] = '[' // after the first piece it is a comma
	return piece, last, nil
}
