package link

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"nightgrid/internal/wire"
)

const tokenPrefix = "ng1."

// Fingerprint is the SHA-256 of a public key in PKIX form.
type Fingerprint [sha256.Size]byte

// Token tells a node where its head is and how to know it, and lets it enrol.
// Only the head can read or check the claim.
type Token struct {
	_         struct{} `cbor:",toarray"`
	Addresses []string
	Head      Fingerprint
	Claim     []byte
	Signature []byte
}

// Encode gives text that is safe in a shell, a boot script and a kernel's
// command line.
func (t Token) Encode() (string, error) {
	encoded, err := wire.Marshal(t)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(encoded), err
}

// ParseToken reverses Encode. It passes over white space, which mail and
// terminals put into long lines.
func ParseToken(text string) (Token, error) {
	text, prefixed := strings.CutPrefix(strings.Join(strings.Fields(text), ""), tokenPrefix)
	if encoded, err := base64.RawURLEncoding.DecodeString(text); prefixed && err == nil {
		if token, err := wire.Unmarshal[Token](encoded); err == nil && len(token.Addresses) > 0 {
			return token, nil
		}
	}
	return Token{}, errors.New("the token is cut short or mistyped; copy the whole output of `nightgrid node token`")
}

// TicketFile is where a booting node's initramfs holds its Ticket. Unlike the
// kernel's command line, no job can read it.
const TicketFile = "/ticket"

// Ticket is the head's instructions for one boot.
type Ticket struct {
	Token  string        `cbor:"1,keyasint"` // with none, the machine restarts at once
	MAC    []byte        `cbor:"2,keyasint"` // of the card that the machine booted from
	GiveUp time.Duration `cbor:"3,keyasint"` // how long to look for the head
	Orders Orders        `cbor:"4,keyasint"`
	// Drivers are to be loaded although no device asks for them.
	Drivers []string `cbor:"5,keyasint,omitempty"`
	Pinned  bool     `cbor:"6,keyasint,omitempty"` // it cannot enrol without its TPM
}
