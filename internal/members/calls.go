package members

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

const questionHeader = "Question"

// Refusal is another member's own error, and not one of reaching it.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Stream is a call with a small question, and bytes of any length in each direction.
type Stream[Question any] string

// Open asks a member. The caller closes the answer.
func (s Stream[Question]) Open(ctx context.Context, n *Network, to job.HeadID, question Question, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+Host(to)+"/members/"+string(s), body)
	if err == nil {
		err = Attach(request.Header, question)
	}
	if err != nil {
		return nil, err
	}
	// Each may be repeated, so a kept connection that has died is replaced at once.
	request.Header["Idempotency-Key"] = nil
	response, err := n.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusConflict {
		return nil, errors.Join(err, errors.New(response.Status))
	}
	return nil, Refusal(text)
}

// Handle serves the stream. An error after the first byte of the answer cuts that short.
func (s Stream[Question]) Handle(routes *http.ServeMux, serve func(ctx context.Context, question Question, body io.Reader, answer io.Writer) error) {
	routes.HandleFunc("POST /members/"+string(s), func(w http.ResponseWriter, r *http.Request) {
		answer := &noticedWriter{Writer: w}
		question, err := Attached[Question](r.Header)
		if err == nil {
			err = serve(r.Context(), question, r.Body, answer)
		}
		if err != nil && answer.begun {
			panic(http.ErrAbortHandler)
		} else if err != nil {
			w.WriteHeader(http.StatusConflict)
			_, _ = io.WriteString(w, err.Error()) //nolint:gosec // no browser reads it
		}
	})
}

type noticedWriter struct {
	io.Writer
	begun bool
}

func (w *noticedWriter) Write(data []byte) (int, error) {
	w.begun = true
	return w.Writer.Write(data)
}

// Attach puts a value into a request's header.
func Attach[Value any](header http.Header, value Value) error {
	encoded, err := wire.Marshal(value)
	header.Set(questionHeader, base64.StdEncoding.EncodeToString(encoded))
	return err
}

// Attached reverses Attach.
func Attached[Value any](header http.Header) (value Value, err error) {
	encoded, err := base64.StdEncoding.DecodeString(header.Get(questionHeader))
	if err != nil {
		return value, err
	}
	return wire.Unmarshal[Value](encoded)
}

// None is no question, or no reply.
type None struct{}

// Call is one question and its reply.
type Call[Question, Reply any] string

// Ask asks a member.
func (c Call[Question, Reply]) Ask(ctx context.Context, n *Network, to job.HeadID, question Question) (reply Reply, err error) {
	encoded, err := wire.Marshal(question)
	if err != nil {
		return reply, err
	}
	answer, err := Stream[None](c).Open(ctx, n, to, None{}, bytes.NewReader(encoded))
	if err != nil {
		return reply, err
	}
	defer answer.Close()
	if encoded, err = io.ReadAll(answer); err != nil {
		return reply, err
	}
	return wire.Unmarshal[Reply](encoded)
}

// Handle serves the call.
func (c Call[Question, Reply]) Handle(routes *http.ServeMux, serve func(context.Context, Question) (Reply, error)) {
	Stream[None](c).Handle(routes, func(ctx context.Context, _ None, body io.Reader, answer io.Writer) error {
		var question Question
		if err := wire.NewDecoder(body).Decode(&question); err != nil {
			return err
		}
		reply, err := serve(ctx, question)
		if err != nil {
			return err
		}
		return wire.NewEncoder(answer).Encode(reply)
	})
}
