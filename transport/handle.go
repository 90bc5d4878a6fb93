package transport

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	requestTimeout = 10 * time.Second
	byteOrderMark  = "\xef\xbb\xbf"
)

// Handle serves f as JSON. An empty body is the zero In. The body must hold one value with known
// fields only, be at most limit bytes long, and arrive within ten seconds.
func Handle[In, Out any](limit int64, f func(*http.Request, In) (Out, error)) http.Handler {
	return handle(limit, (*json.Decoder).DisallowUnknownFields, f)
}

// HandlePeer is Handle for a call between members. It ignores unknown fields, so that a later
// release can add some while the cluster is being upgraded.
func HandlePeer[In, Out any](limit int64, f func(*http.Request, In) (Out, error)) http.Handler {
	return handle(limit, func(*json.Decoder) {}, f)
}

func handle[In, Out any](limit int64, adjust func(*json.Decoder), f func(*http.Request, In) (Out, error)) http.Handler {
	answer := func(w http.ResponseWriter, r *http.Request) ([]byte, error) {
		body, err := readBody(w, r, limit)
		if err != nil {
			return nil, err
		}
		in, err := decodeBody[In](body, adjust)
		if err != nil {
			return nil, err
		}
		out, err := f(r, in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := answer(w, r)
		if err != nil {
			WriteError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, body)
	})
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	// After a refusal the deadline stays, and bounds the server's own draining of the body.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(requestTimeout))
	if r.ContentLength > limit {
		w.Header().Set("Connection", "close")
		return nil, fault.New(fault.TooLarge, "a request of %d bytes is over the limit of %d", r.ContentLength, limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, fault.New(fault.TooLarge, "the request is over the limit of %d bytes", limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fault.New(fault.Unavailable,
			"the request's body did not arrive within %s: send it again", requestTimeout)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "the request's body is incomplete: %v", err)
	}
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

func decodeBody[In any](body []byte, adjust func(*json.Decoder)) (in In, err error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte(byteOrderMark))))
	adjust(decoder)
	err = decoder.Decode(&in)
	if errors.Is(err, io.EOF) {
		return in, nil
	}
	if err != nil {
		return in, fault.New(fault.Invalid, "the request's body is not the JSON that this route takes: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return in, fault.New(fault.Invalid, "the request's body goes on after its JSON value: send one value")
	}
	return in, nil
}
