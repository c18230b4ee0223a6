#pragma once

// The library's way to the private members of public classes, which name it as a friend. A function
// here exists only where the member of its name does, so it also serves to ask.

#include <costate/config.hpp>

#include <utility>

namespace costate::detail {

struct Access {
  template <class Class, class... Arguments>
  static Class make(Arguments&&... arguments) {
    return Class(std::forward<Arguments>(arguments)...);
  }

  /// What a public class wraps, or else the object itself. The member has a name that no user's
  /// class will.
  template <class Object>
  static auto& inner(Object& object) {
    return unwrap(object, 0);
  }

  template <class Class>
  static constexpr auto traits() -> decltype(Class::traits) {
    return Class::traits;
  }
  template <class T, bool Tangent>
  static auto as_field(const auto& dynamics, const auto& request) {
    return dynamics.template as_field<T, Tangent>(request);
  }

  // NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and a qualifier
#define COSTATE_REACH(member, qualifier)                                       \
  template <class Object, class... Arguments>                                  \
  qualifier static auto member(Object&& object, const Arguments&... arguments) \
      -> decltype(object.member(arguments...)) {                               \
    return object.member(arguments...);                                        \
  }
  COSTATE_REACH(check, )
  COSTATE_REACH(declared, )
  COSTATE_REACH(layout, )
  COSTATE_REACH(most_events, )
  COSTATE_REACH(next_state, )
  COSTATE_REACH(parts, )
  COSTATE_REACH(seed, COSTATE_HD)
  COSTATE_REACH(workload, )
  COSTATE_REACH(wrapped, )
#undef COSTATE_REACH
  // NOLINTEND(bugprone-macro-parentheses)

 private:
  template <class Object>
  static auto unwrap(Object& object, int /*preferred*/) -> decltype((object.costate_inner_)) {
    return object.costate_inner_;
  }
  template <class Object>
  static Object& unwrap(Object& object, long /*fallback*/) {
    return object;  // NOLINT(bugprone-return-const-ref-from-parameter): inner() takes no temporary
  }
};

}  // namespace costate::detail
