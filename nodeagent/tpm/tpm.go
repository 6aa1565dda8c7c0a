// Package tpm lets a PC prove that it is the one that enrolled before.
//
// The TPM derives a signing key from its endorsement seed, so the key is the same
// at every boot, outlasts a clearing of the TPM, and is stored nowhere. Neither the
// key nor its hierarchy counts a wrong password towards the lockout, on which the
// PC's own system depends.
package tpm

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"

	"github.com/google/go-tpm/legacy/tpm2"
	"github.com/google/go-tpm/tpmutil"

	"nightgrid/internal/link"
)

// Device exists only for a TPM 2.0. The kernel flushes what a dead process has loaded through it.
const Device = "/dev/tpmrm0"

// template decides the key, so any change to it locks out every pinned PC.
// It is not RSA, which takes some TPMs a minute to derive.
func template() tpm2.Public {
	return tpm2.Public{
		Type: tpm2.AlgECC, NameAlg: tpm2.AlgSHA256,
		Attributes: tpm2.FlagFixedTPM | tpm2.FlagFixedParent | tpm2.FlagSensitiveDataOrigin | tpm2.FlagUserWithAuth | tpm2.FlagNoDA | tpm2.FlagSign,
		ECCParameters: &tpm2.ECCParams{
			Sign: &tpm2.SigScheme{Alg: tpm2.AlgECDSA, Hash: tpm2.AlgSHA256}, CurveID: tpm2.CurveNISTP256,
			Point: tpm2.ECPoint{XRaw: []byte("nightgrid node identity")}, // so that no other software derives this key
		},
	}
}

// Prove has the TPM at path sign an enrolment. It takes as long as the TPM does.
func Prove(path string, enrolment link.Enrolment) (proof link.Proof, err error) {
	device, err := tpmutil.OpenTPM(path)
	if err != nil {
		return proof, err
	}
	defer device.Close()
	key, public, err := tpm2.CreatePrimary(device, tpm2.HandleEndorsement, tpm2.PCRSelection{}, "", "", template())
	if err != nil {
		return proof, fmt.Errorf("derive the TPM's key: %w", err)
	}
	defer tpm2.FlushContext(device, key) //nolint:errcheck // closing the device flushes it too
	signed, err := tpm2.Sign(device, key, "", enrolment.Digest(), nil, nil)
	if err != nil {
		return proof, fmt.Errorf("sign with the TPM's key: %w", err)
	}
	if signed.ECC == nil {
		return proof, errors.New("the TPM gave another kind of signature than ECDSA")
	}
	if proof.Key, err = x509.MarshalPKIXPublicKey(public); err == nil {
		proof.Signature, err = asn1.Marshal(struct{ R, S *big.Int }{signed.ECC.R, signed.ECC.S})
	}
	return proof, err
}
