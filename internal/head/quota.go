package head

import (
	"context"
	"io"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"

	"nightgrid/internal/api"
)

// tally counts what each of many callers has open, so that none can shut the others out.
type tally[Key comparable] struct {
	each, all int

	mu    sync.Mutex
	open  map[Key]int
	total int
}

// take gives nil at a limit. release may be called more than once.
func (t *tally[Key]) take(key Key) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[key] >= t.each || t.total >= t.all {
		return nil
	}
	if t.open == nil {
		t.open = map[Key]int{}
	}
	t.open[key]++
	t.total++
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.total--
		if t.open[key]--; t.open[key] == 0 {
			delete(t.open, key)
		}
	})
}

// maxBodies bounds the bytes of one user's requests that are in memory at once.
const maxBodies = 8 * api.MaxRequest

// bodyBudgets holds a semaphore for each uid.
type bodyBudgets struct{ sync.Map }

// meter has a request wait for its turn when its body is first read.
func (b *bodyBudgets) meter(r *http.Request, uid uint32) (release func()) {
	budget, _ := b.LoadOrStore(uid, semaphore.NewWeighted(maxBodies))
	body := &meteredBody{ReadCloser: r.Body, ctx: r.Context(), size: r.ContentLength}
	if body.budget, _ = budget.(*semaphore.Weighted); body.size < 0 || body.size > api.MaxRequest {
		body.size = api.MaxRequest
	}
	r.Body = body
	return func() {
		if body.taken {
			body.budget.Release(body.size)
		}
	}
}

type meteredBody struct {
	io.ReadCloser
	ctx    context.Context //nolint:containedctx // the request's
	budget *semaphore.Weighted
	size   int64
	taken  bool
}

func (b *meteredBody) Read(buffer []byte) (int, error) {
	if !b.taken {
		if err := b.budget.Acquire(b.ctx, b.size); err != nil {
			return 0, err
		}
		b.taken = true
	}
	return b.ReadCloser.Read(buffer)
}
