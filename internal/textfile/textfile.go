// Package textfile reads what people save, in UTF-8 or with a byte-order mark.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"nightgrid/internal/quantity"
)

// Read refuses a file above the limit.
func Read(name string, limit quantity.Bytes) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return From(file, name, limit)
}

// From is Read for a stream.
func From(stream io.Reader, name string, limit quantity.Bytes) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if err == nil && len(text) > int(limit) {
		err = fmt.Errorf("%s is larger than %v; check that it is the right file", name, limit)
	}
	return string(text), err
}

// Lines ends every line as Unix does.
func Lines(text string) string {
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
}
