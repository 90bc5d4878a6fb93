package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

const maxUploads = 256

func decodeUpload(r *http.Request) (service.UploadRequest, format.Format, error) {
	p := parametersOf(r)
	name, bodyFormat := decodeMessages(r, p)
	request := service.UploadRequest{
		Name:     name,
		Producer: p.Get("producer"),
		First:    batch.Sequence(p.numberUpTo("first", math.MaxUint64)),
	}
	unnamed := !p.Has("producer") && !p.Has("first")
	named := request.Producer != "" && p.Has("first")
	encoding := r.Header.Get("Content-Encoding")
	switch {
	case !named && !unnamed:
		p.refuse("producer and first go together: give a name, and the number of the body's first message, " +
			"counting from 0")
	case encoding != "" && !strings.EqualFold(encoding, "identity"):
		p.refuse("the body is encoded as %q; send it as it is", encoding)
	case strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "multipart/"):
		p.refuse("the body is a form; send the messages alone, as curl's --data-binary does")
	}
	return request, bodyFormat, p.err
}

// serveUpload publishes the messages in a request's body.
func (d *Door) serveUpload(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	body := newUploadBody(w, r, d.wideWindows)
	defer body.close()
	request, bodyFormat, err := decodeUpload(r)
	if err != nil {
		return err
	}
	release, taken := d.uploads.Take(admission.Host(r.RemoteAddr))
	if !taken {
		w.Header().Set("Connection", "close") // or the refusal would wait for the body
		return fault.New(fault.Limit, "%s is taking %d requests to publish, which is its limit; "+
			"put more messages in each", d.Self.Name, maxUploads)
	}
	defer release()

	upload, err := d.parts.Load().Service.OpenUpload(ctx, callerOf(r), request)
	if err != nil {
		return err
	}
	body.flush = func() error { return upload.Flush(ctx) }
	reader := format.NewMetered(body, bodyFormat, upload.Limit(), body.hold)
	messages := bodyMessages{body: body, reader: reader}
	result, err := upload.Send(ctx, messages)
	if err != nil {
		if errors.Is(err, fault.Unavailable) {
			w.Header().Set("Connection", "close") // the body may be what is slow, and is not waited for
		}
		w.Header().Set("Tapedeck-Stored", fmt.Sprint(upload.Stored()))
		return fmt.Errorf("%w (messages stored from the start of the body: %d)", err, upload.Stored())
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // if the caller has gone, it will retry
	return nil
}

// bodyMessages reads a body's messages, and gives the memory of a large one back before the next.
type bodyMessages struct {
	body   *uploadBody
	reader *format.Metered
}

func (m bodyMessages) Next() ([]byte, error) {
	if m.body.holding {
		m.reader.Forget()
		if err := m.body.settle(); err != nil {
			return nil, err
		}
	}
	message, err := m.reader.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fault.From(err, fault.Invalid)
	}
	return message, err
}
