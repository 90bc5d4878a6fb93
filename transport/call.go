package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const maxAnswer = 256 << 20

// Call sends in as JSON, unless the method is GET, and decodes the answer. A member's refusal is a
// *fault.Error, and so is an answer from something that is no member. A network error is not.
func Call[Out, In any](ctx context.Context, d *Dialer, to Target, method, path string, in In) (out Out, err error) {
	var body []byte
	if method != http.MethodGet {
		body, err = json.Marshal(in)
		if err != nil {
			return out, fault.New(fault.Invalid, "encode the request for %s: %v", path, err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return out, fault.New(fault.Invalid, "make a request: %v", err)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := d.Do(to, request)
	if err != nil {
		return out, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode/100 != 2 || !marked(response.Header) {
		return out, refusal(to, response)
	}
	answer, err := io.ReadAll(io.LimitReader(reported(ctx, response.Body), maxAnswer+1))
	switch {
	case err != nil:
	case len(answer) > maxAnswer:
		err = fmt.Errorf("it is over %d MiB", maxAnswer>>20)
	case len(answer) > 0:
		err = json.Unmarshal(answer, &out)
	}
	if err != nil {
		return out, fmt.Errorf("read the answer of %s to %s: %w", to.Address, path, err)
	}
	return out, nil
}
