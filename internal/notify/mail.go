package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/smtp"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/quantity"
	"nightgrid/internal/textfile"
)

const (
	maxAddress = 254
	// tlsPort is where TLS comes first, and not after STARTTLS.
	tlsPort = "465"
)

// Recipient checks an address, and completes a bare name.
func (s Site) Recipient(text string) (string, error) {
	whole := strings.TrimSpace(text)
	if !strings.Contains(whole, "@") {
		whole += "@" + s.Domain
	}
	address, err := mail.ParseAddress(whole)
	if err != nil || len(address.Address) > maxAddress || strings.ContainsFunc(address.Address, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"<>,\`, r) }) {
		return "", fmt.Errorf("%.60q is no mail address; write it like alice@example.org", text)
	}
	return address.Address, nil
}

// Mail uses TLS if the server offers it, and sends no password without.
func (s Site) Mail(ctx context.Context, to string, notice Notice) error {
	if s.Server == "" {
		return Refusal{errors.New("the site no longer has a mail server")}
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Server)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client, err := s.greet(conn)
	if err != nil {
		return fmt.Errorf("%s: %w", s.Server, err)
	}
	err = send(client, s.From.Address, to, s.compose(to, notice))
	if answer, answered := errors.AsType[*textproto.Error](err); answered && answer.Code >= 500 {
		return Refusal{err}
	}
	return err
}

func (s Site) greet(conn net.Conn) (*smtp.Client, error) {
	host, port, _ := net.SplitHostPort(s.Server)
	secure := &tls.Config{ServerName: host}
	if port == tlsPort {
		conn = tls.Client(conn, secure)
	}
	client, err := smtp.NewClient(conn, host)
	if err == nil {
		err = client.Hello(s.Domain)
	}
	if err != nil {
		return nil, err
	}
	if offered, _ := client.Extension("STARTTLS"); offered {
		err = client.StartTLS(secure)
	}
	if err != nil || s.User == "" {
		return client, err
	}
	password, err := textfile.Read(s.PasswordFile, quantity.KiB)
	if err != nil {
		return nil, err
	}
	return client, client.Auth(smtp.PlainAuth("", s.User, strings.TrimRight(password, "\r\n"), host))
}

func send(client *smtp.Client, from, to string, message []byte) error {
	if err := client.Mail(from); err != nil {
		return err
	} else if err := client.Rcpt(to); err != nil {
		return err
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	_, err = data.Write(message)
	if err = cmp.Or(err, data.Close()); err == nil {
		_ = client.Quit() // the mail has been taken
	}
	return err
}

func (s Site) compose(to string, notice Notice) []byte {
	var message bytes.Buffer
	for _, header := range [][2]string{
		{"From", s.From.String()}, {"To", to}, {"Subject", mime.QEncoding.Encode("utf-8", notice.Text)}, {"Date", time.Now().Format(time.RFC1123Z)},
		{"Message-ID", "<" + rand.Text() + "@" + s.Domain + ">"}, {"Auto-Submitted", "auto-generated"},
		{"MIME-Version", "1.0"}, {"Content-Type", "text/plain; charset=utf-8"}, {"Content-Transfer-Encoding", "quoted-printable"},
	} {
		fmt.Fprintf(&message, "%s: %s\r\n", header[0], strings.ReplaceAll(header[1], "?= =?", "?=\r\n =?"))
	}
	message.WriteString("\r\n")
	body, j := quotedprintable.NewWriter(&message), notice.Job
	fmt.Fprintf(body, "%s\n\nUser: %s\n", notice.Text, j.User)
	if j.Node != "" {
		fmt.Fprintln(body, "Node:", j.Node)
	}
	for _, state := range slices.Sorted(maps.Keys(j.Counts)) {
		fmt.Fprintf(body, "Tasks %s: %d\n", state, j.Counts[state])
	}
	if j.ExitCode != nil {
		fmt.Fprintln(body, "Exit code:", *j.ExitCode)
	}
	if !j.Started.IsZero() && !j.Ended.IsZero() {
		fmt.Fprintln(body, "Run time:", (j.Ended.Sub(j.Started) + time.Duration(j.Earlier)*time.Second).Round(time.Second))
	}
	if j.Reason != "" {
		fmt.Fprintln(body, "Reason:", j.Reason)
	}
	fmt.Fprintf(body, "\nFor more, run: nightgrid job %d\n", j.ID)
	body.Close()
	return message.Bytes()
}
