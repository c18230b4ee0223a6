#include "ptx/module.hpp"

#include <cxxabi.h>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <memory>

namespace gpusim {
namespace {

bool is_word_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("_$%.").find(letter) != std::string_view::npos;
}

template <class T>
T field(const char* base, std::size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), base + offset, sizeof value);
  return value;
}

/// The PTX for the newest architecture up to the simulated one.
std::string_view find_ptx(const void* wrapper) {
  const auto* const fatbin = field<const char*>(static_cast<const char*>(wrapper), 8);
  if (field<std::uint32_t>(fatbin, 0) != 0xBA55ED50) unsupported("this kind of fat binary");
  const char* entry = fatbin + field<std::uint16_t>(fatbin, 6);
  const char* const end = entry + field<std::uint64_t>(fatbin, 8);
  std::string_view best;
  for (std::uint32_t newest = 0; entry < end;
       entry += field<std::uint32_t>(entry, 4) + field<std::uint64_t>(entry, 8)) {
    const auto architecture = field<std::uint32_t>(entry, 28);
    if (field<std::uint16_t>(entry, 0) != 1 || architecture > 80 || architecture < newest) continue;
    if (field<std::uint32_t>(entry, 16) != 0)
      unsupported("compressed PTX. Compile with --no-compress");
    newest = architecture;
    best = {entry + field<std::uint32_t>(entry, 4), field<std::uint64_t>(entry, 8)};
  }
  if (best.empty())
    unsupported("a binary without PTX for sm_80 or older. Compile with -arch=sm_80, without -rdc");
  return best.substr(0, best.find('\0'));
}

std::vector<Variable> parse_list(Tokens& tokens) {
  std::vector<Variable> list;
  if (!tokens.take("(")) return list;
  while (!tokens.take(")")) {
    list.push_back(parse_variable(tokens));
    tokens.take(",");
  }
  return list;
}

void parse_initialiser(Tokens& tokens, Variable& variable) {
  const bool braced = tokens.take("{");
  do {
    const bool generic = tokens.take("generic") && tokens.take("(");
    std::string value = tokens.take("-") ? "-" : "";
    value += tokens.next();
    if (generic) tokens.expect(")");
    variable.initial.emplace_back(value, tokens.take("+") ? parse_literal(tokens.next()) : 0);
  } while (braced && tokens.take(","));
  if (braced) tokens.expect("}");
}

}  // namespace

std::string_view Tokens::next() {
  const std::string_view current = token_;
  for (;;) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with("//") && !rest_.starts_with("/*")) break;
    const std::string_view end = rest_[1] == '/' ? "\n" : "*/";
    rest_.remove_prefix(std::min(rest_.find(end), rest_.size() - end.size()) + end.size());
  }
  std::size_t length = 0;
  while (length < rest_.size() &&
         (is_word_character(rest_[length]) || (length > 0 && rest_.substr(length, 2) == "::"))) {
    length += rest_[length] == ':' ? 2U : 1U;
  }
  token_ = rest_.substr(0, std::max<std::size_t>(length, 1));
  rest_.remove_prefix(token_.size());
  return current;
}

bool Tokens::take(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!take(token))
    unsupported("PTX with '", token_, "' where '", token, "' is expected, before ",
                rest_.substr(0, 60));
}

void Tokens::skip_line() {
  rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  next();
}

std::string_view Tokens::braced() {
  const char* const start = rest_.data();
  const char* end = start;
  expect("{");
  for (int depth = 1; depth > 0 && !done(); next()) {
    depth += static_cast<int>(token_ == "{") - static_cast<int>(token_ == "}");
    end = token_.data();
  }
  return {start, end};
}

std::uint64_t parse_literal(std::string_view token) {
  if (token.starts_with('-')) return -parse_literal(token.substr(1));
  if (token.ends_with('U')) token.remove_suffix(1);
  const bool hexadecimal = token.size() > 2 && token[0] == '0' &&
                           std::string_view("xXfFdD").find(token[1]) != std::string_view::npos;
  std::uint64_t value = 0;
  const auto parsed = std::from_chars(token.data() + (hexadecimal ? 2 : 0),
                                      token.data() + token.size(), value, hexadecimal ? 16 : 10);
  if (parsed.ec != std::errc{} || parsed.ptr != token.data() + token.size())
    unsupported("the PTX operand ", token);
  return value;
}

std::string demangled(std::string_view name) {
  const std::string mangled(name);
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : mangled;
}

std::size_t type_size(std::string_view type) {
  static const auto* const sizes = new std::map<std::string_view, std::size_t>{
      {"pred", 1}, {"b8", 1},   {"u8", 1},   {"s8", 1},  {"b16", 2}, {"u16", 2},
      {"s16", 2},  {"f16", 2},  {"bf16", 2}, {"b32", 4}, {"u32", 4}, {"s32", 4},
      {"f32", 4},  {"tf32", 4}, {"b64", 8},  {"u64", 8}, {"s64", 8}, {"f64", 8}};
  const auto found = sizes->find(type);
  return found == sizes->end() ? 0 : found->second;
}

Variable parse_variable(Tokens& tokens) {
  Variable variable;
  variable.space = tokens.next();
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next().substr(1);
    if (word == "attribute") unsupported("__managed__ variables");
    if (word.ends_with("align")) {
      const std::size_t alignment = parse_literal(tokens.next());
      // After the type, it describes what a pointer points to.
      if (variable.element_size == 0) variable.alignment = alignment;
    }
    variable.element_size = std::max(variable.element_size, type_size(word));
  }
  variable.name = tokens.next();
  variable.size = variable.element_size;
  variable.alignment = std::max(variable.alignment, variable.element_size);
  while (tokens.take("[")) {
    variable.size *= tokens.peek() == "]" ? 0 : parse_literal(tokens.next());
    tokens.expect("]");
  }
  if (tokens.take("=")) parse_initialiser(tokens, variable);
  return variable;
}

Module::Module(const void* wrapper) : ptx(find_ptx(wrapper)) { parse(ptx); }

void Module::parse(std::string_view source) {
  Tokens tokens(source);
  while (!tokens.done()) {
    const std::string_view word = tokens.peek();
    if (word == ".global" || word == ".const" || word == ".shared") {
      const Variable variable = parse_variable(tokens);
      variables[variable.name] = variable;
      tokens.expect(";");
    } else if (tokens.take(".entry") || tokens.take(".func")) {
      parse_function(tokens);
    } else if (tokens.take(".target")) {
      architecture = static_cast<int>(parse_literal(tokens.peek().substr(3)));
      tokens.skip_line();
    } else if (word == ".version" || word == ".address_size" || word == ".file") {
      tokens.skip_line();
    } else if (tokens.take(".section")) {
      tokens.next();
      tokens.braced();
    } else if (!tokens.take(".visible") && !tokens.take(".weak") && !tokens.take(".extern")) {
      unsupported("the PTX directive ", word);
    }
  }
}

void Module::parse_function(Tokens& tokens) {
  Function function;
  function.results = parse_list(tokens);
  function.name = tokens.next();
  function.parameters = parse_list(tokens);
  while (!tokens.done() && tokens.peek() != "{" && tokens.peek() != ";") {
    if (tokens.next() != ".maxntid") continue;
    function.max_threads = static_cast<unsigned>(parse_literal(tokens.next()));
    while (tokens.take(","))
      function.max_threads *= static_cast<unsigned>(parse_literal(tokens.next()));
  }
  if (!tokens.take(";")) function.body = tokens.braced();
  if (functions[function.name].body.empty()) functions[function.name] = function;
}

Address Module::address(std::string_view name, int device) {
  const auto declared = variables.find(name);
  if (declared == variables.end()) unsupported("taking the address of ", name);
  const Variable& variable = declared->second;
  const auto [entry, is_new] = addresses_.try_emplace({variable.name, device}, 0);
  if (!is_new) return entry->second;

  Region* const region = the<Memory>().allocate(variable.size, Kind::variable, device);
  if (region == nullptr) unsupported("a variable as large as ", name);
  entry->second = region->base;
  std::vector<std::byte> bytes(variable.size);
  for (std::size_t i = 0; i < variable.initial.size(); ++i) {
    const auto& [word, offset] = variable.initial[i];
    const bool symbol = variables.contains(word) || functions.contains(word);
    const std::uint64_t value = offset + (symbol ? address(word, device) : parse_literal(word));
    std::memcpy(&bytes.at(i * variable.element_size), &value, variable.element_size);
  }
  region->initialise(bytes.data());
  return region->base;
}

}  // namespace gpusim
