package head

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/account"
	"nightgrid/internal/api"
	"nightgrid/internal/journal"
	"nightgrid/internal/lazy"
	"nightgrid/internal/link"
)

const (
	loginLife    = 90 * 24 * time.Hour
	maxLoginLife = 2 * 366 * 24 * time.Hour
	maxLogins    = 100 // of one user
)

var loginName = lazy.Regexp(`^[\pL\pN][\pL\pN._@ -]{0,63}$`)

func (h *Head) loginRoutes() map[string]handler {
	return map[string]handler{
		"POST /v1/logins": withBody(h.addLogin),
		"GET /v1/logins":  reply(func(_ *http.Request, who caller) ([]api.Login, error) { return h.listLogins(who), nil }),
		"DELETE /v1/logins/{name}": reply(func(r *http.Request, who caller) (api.None, error) {
			return api.None{}, h.revoke(who, r.FormValue("user"), r.PathValue("name"))
		}),
		"GET /v1/caller": reply(func(r *http.Request, who caller) (api.Caller, error) {
			owner, err := h.accounts.Owner(r.Context(), who.Credentials)
			return api.Caller{User: owner.Name, Home: api.Text(owner.Home), Admin: who.admin}, err
		}),
	}
}

func forbidden(why string) error { return &api.Error{Status: http.StatusForbidden, Message: why} }

// newLogin checks a request, and finds its user.
func (h *Head) newLogin(ctx context.Context, who caller, asked api.NewLogin) (login journal.Login, err error) {
	switch {
	case who.remote:
		return login, forbidden("a token cannot make another, which would outlive its revocation; run this on the head")
	case !loginName().MatchString(asked.Name):
		return login, badRequest(fmt.Errorf("%.70q cannot be a token's name; use up to 64 letters, digits, dots and dashes", asked.Name))
	case asked.Seconds < 0 || asked.Seconds > maxLoginLife.Seconds():
		return login, badRequest(errors.New("a token is valid for two years at most; shorten --for"))
	}
	owner, err := h.accounts.Owner(ctx, who.Credentials)
	if err != nil {
		return login, err
	}
	login = journal.Login{User: cmp.Or(asked.User, owner.Name), Name: asked.Name, Head: who.head, Made: time.Now().Truncate(time.Second)}
	login.Expires = time.Now().Round(0).Add(cmp.Or(time.Duration(asked.Seconds*float64(time.Second)), loginLife))
	if login.Room, err = h.teachersRoom(who, asked); err != nil {
		return login, err
	}
	// The admin group runs the grid, and may not become other users.
	if login.User != owner.Name && who.UID != 0 {
		return login, forbidden("only root may make a token for another user; have them run `nightgrid token add` themselves")
	}
	account, found, err := h.accounts.Named(ctx, login.User)
	if login.UID = account.UID; err == nil && (!found || who.UID != 0 && account.UID != who.UID) {
		err = badRequest(fmt.Errorf("the head has no account %.70q; check the name with `id`", login.User))
	}
	return login, err
}

func (h *Head) addLogin(ctx context.Context, who caller, asked api.NewLogin) (api.Login, error) {
	login, err := h.newLogin(ctx, who, asked)
	if err != nil {
		return api.Login{}, err
	}
	// With no signature, it can never pass for a node's token.
	token := link.Token{Addresses: h.siteAddresses(), Head: h.authority.Fingerprint(), Claim: []byte(rand.Text())}
	login.ID = sha256.Sum256(token.Claim)
	described := describeLogin(login)
	described.Certificate = h.browserFingerprint()
	described.Pin = "sha256//" + base64.StdEncoding.EncodeToString(token.Head[:])
	if described.Token, err = token.Encode(); err != nil {
		return described, err
	}
	return described, h.journal.Update(func(tx *journal.Tx) error {
		count := 0
		for id, other := range tx.Logins {
			switch {
			case other.Expires.Before(tx.Now):
				tx.Do(journal.Change{Revoke: &id})
			case other.UID == login.UID && strings.EqualFold(other.Name, login.Name):
				return badRequest(fmt.Errorf("%s has a token %q; choose another name, or revoke that one first", login.User, other.Name))
			case other.UID == login.UID:
				count++
			}
		}
		if count >= maxLogins {
			return badRequest(fmt.Errorf("a user can have %d tokens; revoke some", maxLogins))
		}
		tx.Do(journal.Change{Login: &login})
		return nil
	})
}

func describeLogin(l journal.Login) api.Login {
	return api.Login{Name: l.Name, User: l.User, Made: l.Made, Expires: second(l.Expires), Room: l.Room}
}

func (h *Head) listLogins(who caller) []api.Login {
	logins := []api.Login{}
	h.journal.View(func(state *journal.State) {
		for _, l := range state.Logins {
			if (who.admin || l.UID == who.UID) && time.Now().Before(l.Expires) {
				logins = append(logins, describeLogin(l))
			}
		}
	})
	slices.SortFunc(logins, func(a, b api.Login) int { return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Name, b.Name)) })
	return logins
}

func (h *Head) revoke(who caller, user, name string) error {
	return h.journal.Update(func(tx *journal.Tx) error {
		for id, l := range tx.Logins {
			if own := l.UID == who.UID; strings.EqualFold(l.Name, name) && (user == "" && own || user == l.User && (own || who.admin)) {
				tx.Do(journal.Change{Revoke: &id})
				return nil
			}
		}
		return &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no such token as %.70q; see `nightgrid token list`, and name another's with --user", name)}
	})
}

var errNoLogin = &api.Error{Status: http.StatusUnauthorized, Message: "the token is missing, revoked or expired; get one with `nightgrid token add` on the head, and run `nightgrid login`"}

// authenticate asks the name service each minute, so a token ends with its account, and follows its groups.
func (h *Head) authenticate(ctx context.Context, header string) (who caller, err error) {
	scheme, text, _ := strings.Cut(header, " ")
	token, err := link.ParseToken(text)
	if err != nil || !strings.EqualFold(scheme, "Bearer") {
		return who, errNoLogin
	}
	var login journal.Login
	h.journal.View(func(state *journal.State) { login = state.Logins[sha256.Sum256(token.Claim)] })
	if !time.Now().Before(login.Expires) {
		return who, errNoLogin
	}
	account, found, err := h.accounts.Named(ctx, login.User)
	if err == nil && (!found || account.UID != login.UID) {
		err = errNoLogin
	}
	who = h.settings().callerOf(account)
	who.remote, who.head, who.teaches = true, login.Head, login.Room
	return who, err
}

func (s *settings) callerOf(who account.Credentials) caller {
	return caller{Credentials: who, admin: who.UID == 0 || int(who.UID) == os.Geteuid() || s.adminGID != nil && who.In(*s.adminGID)}
}
