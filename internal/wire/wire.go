// Package wire encodes what Nightgrid's processes store and send to one
// another: CBOR values, framed, with bulk data beside the value so that it is
// never re-encoded.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// MaxFrame bounds one value with its data. The largest real one is a job's
// arguments and environment, which the API holds to half of this.
const MaxFrame = 8 << 20

const headerSize = 8

// File names and arguments are bytes, not always UTF-8, and a job's record can
// hold a million tasks.
var decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: 1 << 24, MaxMapPairs: 1 << 24}.DecMode()

var encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()

// Marshal encodes one value.
func Marshal[T any](value T) ([]byte, error) { return encoding.Marshal(value) }

// Unmarshal decodes what Marshal wrote.
func Unmarshal[T any](data []byte) (T, error) {
	var value T
	err := decoding.Unmarshal(data, &value)
	return value, err
}

// UnmarshalFirst is Unmarshal for a value that other bytes follow.
func UnmarshalFirst[T any](data []byte) (value T, err error) {
	_, err = decoding.UnmarshalFirst(data, &value)
	return value, err
}

// UnmarshalAtMost is Unmarshal with a bound on the items of any one list.
func UnmarshalAtMost[T any](data []byte, items int) (value T, err error) {
	options := decoding.DecOptions()
	options.MaxArrayElements = max(items, 16) // the least that the library takes
	bounded, err := options.DecMode()
	if err == nil {
		err = bounded.Unmarshal(data, &value)
	}
	return value, err
}

// NewEncoder writes a sequence of values of any size, for files.
func NewEncoder(w io.Writer) *cbor.Encoder { return encoding.NewEncoder(w) }

// NewDecoder reads what an encoder wrote.
func NewDecoder(r io.Reader) *cbor.Decoder { return decoding.NewDecoder(r) }

// Send writes one frame with a single Write.
func Send[T any](w io.Writer, value T, data []byte) error {
	encoded, err := Marshal(value)
	if err != nil {
		return err
	}
	frame := Borrow()
	defer Return(frame)
	var header [headerSize]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(encoded)))
	binary.BigEndian.PutUint32(header[4:], uint32(len(data)))
	frame.Write(header[:])
	frame.Write(encoded)
	frame.Write(data)
	if _, err = w.Write(frame.Bytes()); err != nil {
		*frame = bytes.Buffer{} // a multiplexer that has timed out may still hold it
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Borrow gives an empty buffer, which spares bulk data the garbage collector.
func Borrow() *bytes.Buffer {
	buffer, _ := buffers.Get().(*bytes.Buffer)
	return buffer
}

// Return takes a buffer back.
func Return(buffer *bytes.Buffer) {
	buffer.Reset()
	buffers.Put(buffer)
}

// Receive reads one frame of at most MaxFrame bytes, and nothing beyond it.
func Receive[T any](r io.Reader) (T, []byte, error) { return ReceiveAtMost[T](r, MaxFrame) }

// ReceiveAtMost is Receive with a tighter bound, for peers not yet trusted.
func ReceiveAtMost[T any](r io.Reader, limit int) (T, []byte, error) {
	return receive[T](r, limit, nil)
}

// ReceiveInto is Receive for a frame that must fit buffer. The data is part of that.
func ReceiveInto[T any](r io.Reader, buffer []byte) (T, []byte, error) {
	return receive[T](r, len(buffer), buffer)
}

func receive[T any](r io.Reader, limit int, buffer []byte) (value T, data []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return value, nil, err
	}
	valueSize := int64(binary.BigEndian.Uint32(header[:]))
	size := valueSize + int64(binary.BigEndian.Uint32(header[4:]))
	if size > int64(limit) {
		return value, nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	body := slices.Grow(buffer[:0], int(size))[:size]
	if _, err := io.ReadFull(r, body); err != nil {
		return value, nil, err
	}
	value, err = Unmarshal[T](body[:valueSize])
	return value, body[valueSize:], err
}
