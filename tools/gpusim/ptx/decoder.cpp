// Names, labels and calls. The families decode everything else.

#include <cctype>
#include <set>

#include "ptx/statement.hpp"

namespace gpusim {
namespace {

std::size_t place(std::size_t& used, const Variable& variable) {
  const std::size_t offset =
      (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.size;
  return offset;
}

struct Symbol {
  Register index;
  std::size_t size = 0;  // Of a variable, whose address the register holds.
};

struct Callee {
  std::uint32_t entry = 0;
  Register return_address = 0;
  std::vector<Symbol> results;
  std::vector<Symbol> parameters;
};

class Decoder {
 public:
  Decoder(const Module& module, Program& program) : module_(module), program_(program) {}

  /// Callees come first, so running the lowest lanes first finishes a call before going on.
  const Callee& function(const Function& source, bool is_kernel) {
    if (const auto known = callees_.find(source.name); known != callees_.end())
      return known->second;
    if (!started_.insert(source.name).second) unsupported("recursion, in ", source.name);
    for (Tokens tokens(source.body); !tokens.done();) {
      const auto called = module_.functions.find(tokens.next());
      const bool is_call =
          called != module_.functions.end() && (tokens.peek() == "," || tokens.peek() == ";");
      if (is_call && !called->second.body.empty()) function(called->second, false);
    }

    scopes_.assign(1, {});
    Callee callee{here(), is_kernel ? always : program_.register_count++, {}, {}};
    std::size_t parameter_bytes = 0;
    for (const Variable& result : source.results) callee.results.push_back(declare(result));
    for (const Variable& parameter : source.parameters) {
      if (!is_kernel) {
        callee.parameters.push_back(declare(parameter));
        continue;
      }
      program_.parameters.emplace_back(place(parameter_bytes, parameter), parameter.size);
      scopes_.back().symbols[std::string(parameter.name)] = {
          constant(parameter_window + program_.parameters.back().first)};
    }
    return_address_ = callee.return_address;
    for (Tokens tokens(source.body); !tokens.done();) line(tokens);
    Statement ending(program_, {.opcode = "ret"});
    control(ending, "");
    close_scope();
    program_.functions[here()] = source.name;
    return callees_[source.name] = callee;
  }

 private:
  struct Scope {
    std::map<std::string, Symbol, std::less<>> symbols;
    std::map<std::string_view, std::uint32_t> labels;
    std::map<std::string_view, std::vector<std::string_view>> branch_tables;
    std::vector<std::pair<std::uint32_t, std::string_view>> open_branches;
  };

  [[nodiscard]] std::uint32_t here() const {
    return static_cast<std::uint32_t>(program_.code.size());
  }
  Register constant(std::uint64_t bits) { return Statement(program_, {}).constant(bits); }

  Symbol declare(const Variable& variable) {
    const bool shared = variable.space == ".shared";
    const Address address =
        shared ? shared_address(variable) : local_window + place(program_.local_bytes, variable);
    return scopes_.back().symbols[std::string(variable.name)] = {constant(address), variable.size};
  }

  Address shared_address(const Variable& variable) {
    if (variable.size == 0) return Address{1} << shared_shift;
    const auto [entry, is_new] = shared_addresses_.try_emplace(
        variable.name.data(), (program_.shared_sizes.size() + 1) << shared_shift);
    if (is_new) program_.shared_sizes.push_back(variable.size);
    return entry->second;
  }

  void declare_registers(Tokens& tokens) {
    while (tokens.peek().starts_with('.')) tokens.next();
    do {
      const std::string name(tokens.next());
      if (!tokens.take("<")) {
        scopes_.back().symbols[name] = {program_.register_count++};
        continue;
      }
      const std::uint64_t count = parse_literal(tokens.next());
      for (std::uint64_t i = 0; i < count; ++i)
        scopes_.back().symbols[name + std::to_string(i)] = {program_.register_count++};
      tokens.expect(">");
    } while (tokens.take(","));
    tokens.expect(";");
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [at, label] : scope.open_branches) {
      if (const auto found = scope.labels.find(label); found != scope.labels.end()) {
        program_.code[at].offset = found->second;
      } else if (scopes_.empty()) {
        unsupported("a branch to ", label);
      } else {
        scopes_.back().open_branches.emplace_back(at, label);
      }
    }
  }

  Symbol symbol(std::string_view name) {
    for (std::size_t depth = scopes_.size(); depth-- > 0;) {
      const auto& symbols = scopes_[depth].symbols;
      if (const auto found = symbols.find(name); found != symbols.end()) return found->second;
    }
    if (name == "_") return {sink};
    if (name == "WARP_SZ") return {constant(warp_size)};
    if (const auto* special = std::ranges::find(special_names, name);
        special != special_names.end()) {
      return {static_cast<Register>(first_special + (special - special_names.begin()))};
    }
    if (name.starts_with('%') || module_.functions.contains(name)) {
      known_operands_ = false;
      return {sink};
    }
    const auto variable = module_.variables.find(name);
    if (variable == module_.variables.end()) return {constant(parse_literal(name))};
    if (variable->second.space == ".shared") return {constant(shared_address(variable->second))};
    const auto [entry, is_new] =
        program_.variables.try_emplace(variable->first, program_.register_count);
    if (is_new) ++program_.register_count;
    return {entry->second};
  }

  Register value(Tokens& tokens, Statement& statement) {
    if (tokens.take("!")) {
      const Register negated = statement.temporary();
      statement.emit(not_handler(), {negated, value(tokens, statement)});
      return negated;
    }
    std::string word = tokens.take("-") ? "-" : "";
    word += tokens.next();
    // Only inline assembly writes a real number in decimal.
    if (std::isdigit(static_cast<unsigned char>(word.back())) != 0 &&
        word.find('.') != std::string::npos && word[0] != '%') {
      return constant(statement.type() == "f32" ? to_bits(std::stof(word))
                                                : to_bits(std::stod(word)));
    }
    return symbol(word).index;
  }

  Operand operand(Tokens& tokens, Statement& statement) {
    Operand result;
    const bool is_address = tokens.take("[");
    const bool is_vector = tokens.take("{");
    do {
      result.registers.push_back(value(tokens, statement));
    } while (tokens.take("|") || (is_vector && tokens.take(",")));
    if (is_address && tokens.take("+")) {
      const bool negative = tokens.take("-");
      result.offset = static_cast<std::int64_t>(parse_literal(tokens.next())) * (negative ? -1 : 1);
    }
    if (is_address || is_vector) tokens.expect(is_address ? "]" : "}");
    return result;
  }

  std::vector<Symbol> symbol_list(Tokens& tokens) {
    std::vector<Symbol> list;
    if (!tokens.take("(")) return list;
    while (!tokens.take(")")) {
      list.push_back(symbol(tokens.next()));
      tokens.take(",");
    }
    return list;
  }

  bool call(Tokens& tokens, Statement& statement) {
    const std::vector<Symbol> results = symbol_list(tokens);
    tokens.take(",");
    const std::string_view name = tokens.next();
    tokens.take(",");
    const std::vector<Symbol> arguments = symbol_list(tokens);
    if (const Handler handler = system_call(name)) {
      Instruction& instruction = statement.emit(handler, {}, Class::control);
      for (const Symbol& argument : arguments) instruction.registers.push_back(argument.index);
      return true;
    }
    const auto found = callees_.find(name);
    if (found == callees_.end()) return false;

    const Callee& callee = found->second;
    const auto copy = [&](const std::vector<Symbol>& to, const std::vector<Symbol>& from) {
      for (std::size_t i = 0; i < to.size(); ++i) {
        statement.emit(local_copy_handler(), {to[i].index, from.at(i).index}).offset =
            static_cast<std::int64_t>(std::min(to[i].size, from.at(i).size));
      }
    };
    copy(callee.parameters, arguments);
    statement.emit(copy_handler(), {callee.return_address, constant(here() + 2)});
    Instruction& jump = statement.emit(nullptr, {}, Class::control);
    jump.flow = Flow::branch;
    jump.offset = callee.entry;
    copy(results, callee.results);
    return true;
  }

  /// A branch to `label`, or else an exit or a return.
  Instruction& control(Statement& statement, std::string_view label) {
    if (!label.empty()) scopes_.back().open_branches.emplace_back(here(), label);
    Instruction& instruction = statement.emit(nullptr, {return_address_}, Class::control);
    instruction.flow = Flow::branch;
    if (label.empty())
      instruction.flow = statement.name == "exit" || return_address_ == always
                             ? Flow::exit
                             : Flow::indirect_branch;
    return instruction;
  }

  /// A jump table becomes a chain of comparisons.
  void branch_by_index(Tokens& tokens, Statement& statement) {
    const Register index = value(tokens, statement);
    tokens.expect(",");
    const std::vector<std::string_view> labels = scopes_.back().branch_tables.at(tokens.next());
    const Register chosen = statement.temporary();
    for (std::size_t i = 0; i < labels.size(); ++i) {
      statement.emit(lanewise<bool, std::uint32_t, std::uint32_t>(std::equal_to<>{}),
                     {chosen, index, constant(i)});
      control(statement, labels[i]).guard = chosen;
    }
  }

  bool instruction(Tokens& tokens, Statement& statement) {
    const std::string_view name = statement.name;
    if (name == "call" || name == "bra" || name == "ret" || name == "exit") statement.take("uni");
    if (name == "call") return call(tokens, statement);
    if (name == "bra" || name == "ret" || name == "exit") {
      control(statement, name == "bra" ? tokens.next() : "");
      return true;
    }
    if (name == "brx" && statement.take("idx") && statement.common.guard == always) {
      branch_by_index(tokens, statement);
      return true;
    }
    while (tokens.peek() != ";") {
      statement.operands.push_back(operand(tokens, statement));
      if (!tokens.take(",")) break;
    }
    return decode_memory(statement) || decode_conversion(statement) ||
           decode_collective(statement) || decode_wmma(statement) || decode_mma(statement) ||
           (statement.type().starts_with('f') ? decode_real(statement) : decode_integer(statement));
  }

  void label(std::string_view name, Tokens& tokens) {
    scopes_.back().labels[name] = here();
    if (!tokens.take(".branchtargets")) return;
    do {
      scopes_.back().branch_tables[name].push_back(tokens.next());
    } while (tokens.take(","));
    tokens.expect(";");
  }

  void line(Tokens& tokens) {
    const std::string_view word = tokens.peek();
    if (tokens.take(";")) return;
    if (tokens.take("{")) return void(scopes_.emplace_back());
    if (tokens.take("}")) return close_scope();
    if (word == ".loc" || word == ".pragma" || word == ".callprototype") return tokens.skip_line();
    if (word.starts_with(".reg")) return declare_registers(tokens);
    if (word.starts_with('.')) return void(declare(parse_variable(tokens)));

    Instruction common;
    if (tokens.take("@")) {
      common.guard_value = !tokens.take("!");
      common.guard = symbol(tokens.next()).index;
    }
    common.opcode = tokens.next();
    if (tokens.take(":")) return label(common.opcode, tokens);

    const std::uint32_t start = here();
    known_operands_ = true;
    Statement statement(program_, common);
    if (instruction(tokens, statement) && statement.understood() && known_operands_ &&
        tokens.peek() == ";")
      return;
    // It stops the program if it is ever reached.
    program_.code.resize(start);
    common.run = [](Warp& /*warp*/, const Instruction& unknown, Mask /*mask*/) {
      unsupported("the instruction ", unknown.opcode, ", or one of its operands");
    };
    program_.code.push_back(common);
    while (!tokens.done() && tokens.peek() != ";") tokens.next();
  }

  const Module& module_;
  Program& program_;
  std::map<std::string_view, Callee> callees_;
  std::set<std::string_view> started_;
  std::map<const char*, Address> shared_addresses_;  // By the place of the declaration.
  std::vector<Scope> scopes_;
  Register return_address_ = always;
  bool known_operands_ = true;
};

}  // namespace

Program decode(const Module& module, const Function& kernel) {
  Program program;
  program.entry = Decoder(module, program).function(kernel, true).entry;
  return program;
}

}  // namespace gpusim
