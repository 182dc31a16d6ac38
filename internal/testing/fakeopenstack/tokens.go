package fakeopenstack

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"
)

// cacheTime is how long Keystone's "yes" to a token holds. The real middleware's default is 5 minutes.
// With no cache, a Keystone that has one thread can use up the 10 seconds that an admission webhook has.
const cacheTime = 5 * time.Second

// A validator asks Keystone about tokens.
type validator struct {
	keystone, serviceToken string
	accepted               sync.Map // a verdict by token
}

// An owner is the project of a token.
type owner struct{ ID, Name string }

type verdict struct {
	owner
	at time.Time
}

// validate returns the project of a request's one token, or else the status to refuse it with.
func (v *validator) validate(r *http.Request) (owner, int) {
	tokens := r.Header.Values("X-Auth-Token")
	if len(tokens) != 1 || tokens[0] == "" {
		return owner{}, http.StatusUnauthorized
	}
	cached, _ := v.accepted.Load(tokens[0])
	if last, ok := cached.(verdict); ok && time.Since(last.at) < cacheTime {
		return last.owner, http.StatusOK
	}
	found, status := v.ask(r.Context(), tokens[0])
	if status == http.StatusOK {
		v.accepted.Store(tokens[0], verdict{found, time.Now()})
	}
	return found, status
}

func (v *validator) ask(ctx context.Context, token string) (owner, int) {
	question, err := http.NewRequestWithContext(ctx, http.MethodGet, v.keystone+"/auth/tokens?nocatalog", nil)
	if err != nil {
		return owner{}, http.StatusInternalServerError
	}
	question.Close = true // An idle connection would block a Keystone that has one thread.
	question.Header.Set("X-Auth-Token", v.serviceToken)
	question.Header.Set("X-Subject-Token", token)
	answer, err := http.DefaultClient.Do(question)
	if err != nil {
		return owner{}, http.StatusServiceUnavailable
	}
	defer answer.Body.Close()
	var body struct{ Token struct{ Project owner } }
	err = json.NewDecoder(answer.Body).Decode(&body)
	switch {
	case err != nil, answer.StatusCode != http.StatusOK && answer.StatusCode != http.StatusNotFound:
		return owner{}, http.StatusServiceUnavailable
	case body.Token.Project.ID == "":
		return owner{}, http.StatusUnauthorized
	}
	return body.Token.Project, http.StatusOK
}
