// Package authority is the head's key: it signs tokens, and the certificates
// that nodes trade them for.
//
// Nothing here depends on a certificate's dates. Nodes pin the head's key, and
// the head accepts only the key of each node's latest enrolment.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"nightgrid/internal/disk"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// Authority holds the key.
type Authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	secret      [sha256.Size]byte // for tokens
}

// Open reads the key from a file, which it makes if there is none.
func Open(file string) (*Authority, error) {
	encoded, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		encoded, err = create(file)
	}
	a := &Authority{secret: sha256.Sum256(append([]byte("nightgrid tokens"), encoded...))}
	if err == nil {
		a.key, err = x509.ParseECPrivateKey(encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("read the head's key %s: %w; restore it, or delete it and restart every node", file, err)
	}
	self := template("nightgrid head", x509.ExtKeyUsageAny)
	self.IsCA, self.BasicConstraintsValid, self.KeyUsage = true, true, self.KeyUsage|x509.KeyUsageCertSign
	signed, err := x509.CreateCertificate(rand.Reader, self, self, a.key.Public(), a.key)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(signed)
	}
	return a, err
}

func create(file string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	encoded, err := x509.MarshalECPrivateKey(key)
	return encoded, errors.Join(err, renameio.WriteFile(file, encoded, 0o600), disk.Sync(filepath.Dir(file)))
}

func template(name string, usage x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
	}
}

// TLS configures the head's end of the link. A peer without a certificate can
// only enrol.
func (a *Authority) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.certificate)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{link.Protocol}, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{a.certificate.Raw}, PrivateKey: a.key}},
		ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: roots,
	}
}

// Fingerprint is what nodes and users pin.
func (a *Authority) Fingerprint() link.Fingerprint {
	return sha256.Sum256(a.certificate.RawSubjectPublicKeyInfo)
}

// Certify binds a node's name to its key, in PKIX form.
func (a *Authority) Certify(name job.NodeName, publicKey []byte) ([]byte, error) {
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificate(rand.Reader, template(string(name), x509.ExtKeyUsageClientAuth), a.certificate, key, a.key)
}

// Claim is what a token allows, once.
type Claim struct {
	// Machine is set for a boot. The token then holds only while Replaces is the
	// start of that machine's key, which the enrolment changes.
	Machine  job.NodeName `cbor:"1,keyasint,omitempty"`
	Replaces [8]byte      `cbor:"2,keyasint,omitzero"`
	// Nonce is set for an ordinary machine that joins.
	Nonce   [12]byte `cbor:"3,keyasint,omitzero"`
	Expires int64    `cbor:"4,keyasint"`           // Unix time
	Member  bool     `cbor:"5,keyasint,omitempty"` // it joins a head, a witness or a gateway, and no node
}

func (a *Authority) sign(claim []byte) []byte {
	mac := hmac.New(sha256.New, a.secret[:])
	mac.Write(claim)
	return mac.Sum(nil)[:16]
}

// Token makes a token for a head that listens at addresses.
func (a *Authority) Token(claim Claim, addresses ...string) (string, error) {
	encoded, err := wire.Marshal(claim)
	if err != nil {
		return "", err
	}
	return link.Token{Addresses: addresses, Head: a.Fingerprint(), Claim: encoded, Signature: a.sign(encoded)}.Encode()
}

// Check returns the claim of a token that this head made and that has not expired.
func (a *Authority) Check(text string, now time.Time) (Claim, error) {
	token, err := link.ParseToken(text)
	if err != nil {
		return Claim{}, err
	}
	if !hmac.Equal(token.Signature, a.sign(token.Claim)) {
		return Claim{}, errors.New("this head did not make the token; get one with `nightgrid node token`")
	}
	claim, err := wire.Unmarshal[Claim](token.Claim)
	if err == nil && now.Unix() > claim.Expires {
		err = errors.New("the token has expired; get a new one with `nightgrid node token`")
	}
	return claim, err
}

// Member is what one head shows another. Each signs the site's own certificate
// anew, and a verifier takes no other copy of its root.
func (a *Authority) Member() (tls.Certificate, error) {
	signed, err := a.Certify("nightgrid member", a.certificate.RawSubjectPublicKeyInfo)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.key}, err
}
