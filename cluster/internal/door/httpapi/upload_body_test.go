package httpapi

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAnUploadWithoutAWideWindowWaitsForAcknowledgements(t *testing.T) {
	const windows = 8
	wide := make(chan struct{}, 1)
	read := func(wantFlushes int) *uploadBody {
		t.Helper()
		sent := bytes.NewReader(make([]byte, windows*narrowWindow))
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", sent)
		body, flushes := newUploadBody(httptest.NewRecorder(), request, wide), 0
		body.flush = func() error { flushes++; return nil }
		if _, err := io.Copy(io.Discard, body); err != nil || flushes != wantFlushes {
			t.Fatalf("it waited %d times (%v), want %d", flushes, err, wantFlushes)
		}
		return body
	}
	first := read(0)
	read(windows).close()
	read(windows).close()
	first.close()
	read(0).close()
}
