package link

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
)

// Proof is a TPM's signature of an Enrolment.
type Proof struct {
	Key       []byte `cbor:"1,keyasint"` // ECDSA, in PKIX form
	Signature []byte `cbor:"2,keyasint"` // of the Digest, in ASN.1
}

// Digest is what a TPM signs. The token, which nobody can foresee, ties the
// signature to one boot, and the public key ties it to one agent.
func (e Enrolment) Digest() []byte {
	token, key := sha256.Sum256([]byte(e.Token)), sha256.Sum256(e.PublicKey)
	digest := sha256.Sum256([]byte("nightgrid enrolment" + string(token[:]) + string(key[:])))
	return digest[:]
}

// Signer names the TPM that signed the enrolment. It is zero without a valid Proof.
func (e Enrolment) Signer() Fingerprint {
	parsed, _ := x509.ParsePKIXPublicKey(e.Proof.Key)
	if key, is := parsed.(*ecdsa.PublicKey); !is || !ecdsa.VerifyASN1(key, e.Digest(), e.Proof.Signature) {
		return Fingerprint{}
	}
	return sha256.Sum256(e.Proof.Key)
}
