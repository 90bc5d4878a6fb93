package httpapi

import (
	"context"
	"net/http"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/transport"
)

// These make a route's handler of a service's method. They differ in what they decode: nothing, a JSON
// body or a query, with or without the id of a recording from the path.

func plain[Out any](method func(*service.Service, context.Context, service.Caller) (Out, error)) handler {
	return jsonCall(func(s *service.Service, r *http.Request, _ api.None) (Out, error) {
		return method(s, r.Context(), callerOf(r))
	})
}

func withBody[In, Out any](method func(*service.Service, context.Context, service.Caller, In) (Out, error)) handler {
	return jsonCall(func(s *service.Service, r *http.Request, in In) (Out, error) {
		return method(s, r.Context(), callerOf(r), in)
	})
}

func withQuery[In, Out any](
	decode func(*parameters) In, method func(*service.Service, context.Context, service.Caller, In) (Out, error),
) handler {
	return jsonCall(func(s *service.Service, r *http.Request, _ api.None) (out Out, err error) {
		query := parametersOf(r)
		in := decode(query)
		if query.err != nil {
			return out, query.err
		}
		return method(s, r.Context(), callerOf(r), in)
	})
}

// recordingMethod is a service's method that is about one recording.
type recordingMethod[In, Out any] = func(
	*service.Service, context.Context, service.Caller, catalog.RecordingID, In,
) (Out, error)

func withBodyOnRecording[In, Out any](method recordingMethod[In, Out]) handler {
	return jsonCall(func(s *service.Service, r *http.Request, in In) (Out, error) {
		return callOnRecording(method, s, r, in)
	})
}

func withQueryOnRecording[In, Out any](decode func(*parameters) In, method recordingMethod[In, Out]) handler {
	return jsonCall(func(s *service.Service, r *http.Request, _ api.None) (out Out, err error) {
		query := parametersOf(r)
		in := decode(query)
		if query.err != nil {
			return out, query.err
		}
		return callOnRecording(method, s, r, in)
	})
}

func plainOnRecording[Out any](
	method func(*service.Service, context.Context, service.Caller, catalog.RecordingID) (Out, error),
) handler {
	return jsonCall(func(s *service.Service, r *http.Request, _ api.None) (out Out, err error) {
		id, err := recordingID(r)
		if err != nil {
			return out, err
		}
		return method(s, r.Context(), callerOf(r), id)
	})
}

func callOnRecording[In, Out any](
	method recordingMethod[In, Out], s *service.Service, r *http.Request, in In,
) (out Out, err error) {
	id, err := recordingID(r)
	if err != nil {
		return out, err
	}
	return method(s, r.Context(), callerOf(r), id, in)
}

// jsonCall reads a bounded JSON body, and writes the result or the error as JSON.
func jsonCall[In, Out any](call func(*service.Service, *http.Request, In) (Out, error)) handler {
	return func(d *Door, w http.ResponseWriter, r *http.Request) error {
		s := d.parts.Load().Service
		answerJSON(d, w, r, func(r *http.Request, in In) (Out, error) { return call(s, r, in) })
		return nil
	}
}

func answerJSON[In, Out any](
	d *Door, w http.ResponseWriter, r *http.Request, answer func(*http.Request, In) (Out, error),
) {
	admission.MeterBody(d.MaxRequestSize, transport.Handle(d.MaxRequestSize, answer)).ServeHTTP(w, r)
}

// asIs makes a route's handler of one that needs nothing of the door.
func asIs(next http.Handler) handler {
	return func(_ *Door, w http.ResponseWriter, r *http.Request) error {
		next.ServeHTTP(w, r)
		return nil
	}
}

func recordingID(r *http.Request) (catalog.RecordingID, error) {
	written := r.PathValue("id")
	id, err := strconv.ParseUint(written, 10, 64)
	// A number such as 007 is a channel's name wherever a name is taken, so it is no id here either.
	if err != nil || strconv.FormatUint(id, 10) != written {
		return 0, fault.New(fault.Invalid,
			"%q is not a recording's id; use the number from the list of recordings", written)
	}
	return catalog.RecordingID(id), nil
}
