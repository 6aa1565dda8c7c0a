package wire

import (
	"bytes"
	"testing"
)

func FuzzFrames(f *testing.F) {
	f.Add("caf\xe9", []byte{0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, value string, data []byte) {
		const limit = 1 << 10
		if _, body, err := ReceiveAtMost[[]string](bytes.NewReader(data), limit); err == nil && len(body) > limit {
			t.Errorf("a frame of %d bytes passed the limit", len(body))
		}
		var stream bytes.Buffer
		if err := Send(&stream, value, data); err != nil {
			t.Fatal(err)
		}
		if got, body, err := Receive[string](&stream); err != nil || got != value || !bytes.Equal(body, data) || stream.Len() > 0 {
			t.Errorf("sent %q and %q, and received %q and %q, %v", value, data, got, body, err)
		}
	})
}
