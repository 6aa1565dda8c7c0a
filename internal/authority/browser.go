package authority

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
)

// Browser is the certificate for web browsers. It has the head's key, and is the same after
// each start and on every head, so that a browser which has accepted it asks no more.
func (a *Authority) Browser() (tls.Certificate, error) {
	key, self := a.Fingerprint(), template("", x509.ExtKeyUsageServerAuth)
	self.Subject.CommonName, self.DNSNames, self.SerialNumber = fmt.Sprintf("Nightgrid %X", key[:4]), []string{"nightgrid"}, new(big.Int).SetBytes(key[:16])
	signed, err := x509.CreateCertificate(nil, self, self, a.key.Public(), a.key) // with no randomness, the signature is RFC 6979's
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: a.key}, err
}
