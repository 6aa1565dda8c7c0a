package labtest

import (
	"fmt"
	"os"

	"golang.org/x/crypto/bcrypt"
)

// SetPasswords gives the head's PAM these users and no others. An empty password is none at all.
func (r Room) SetPasswords(byUser map[string]string) {
	r.T.Helper()
	var shadow []byte
	for user, password := range byUser {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if r.Must(err); password == "" {
			hash = nil
		}
		shadow = fmt.Appendf(shadow, "%s:%s:20000:0:99999:7:::\n", user, hash)
	}
	r.Must(os.WriteFile(r.Path("shadow"), shadow, 0o600), r.Cover("/etc/shadow", r.Path("shadow")))
}
