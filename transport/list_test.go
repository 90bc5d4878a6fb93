package transport

import (
	"net/http/httptest"
	"slices"
	"testing"
)

func TestWriteList(t *testing.T) {
	for want, elements := range map[string][]int{"[]\n": nil, "[1]\n": {1}, "[1,2]\n": {1, 2}} {
		answer := httptest.NewRecorder()
		if WriteList(answer, slices.Values(elements)); answer.Body.String() != want {
			t.Errorf("got %q, want %q", answer.Body, want)
		}
	}
}

func TestAListIsSentWhileItIsMade(t *testing.T) {
	answer := httptest.NewRecorder()
	WriteList(answer, func(yield func(int) bool) {
		for i := 0; i < 100_000 && yield(i); i++ {
		}
		if answer.Body.Len() == 0 {
			t.Error("nothing was sent before the last element")
		}
	})
}
